# DINOv2-S.
# Its labels need no training, so the cycle is brief on any device.
backbone: vit_small_patch14_dinov2.lvd142m
rounds: 1
model: {light: true}
align: {gamma: 0.5, steps: 10}
