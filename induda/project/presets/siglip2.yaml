# SigLIP 2 (ViT-B/16), the default for your own images.
# Its labels need no training, so the cycle is brief on any device.
backbone: vit_base_patch16_siglip_224.v2_webli
rounds: 1
model: {light: true}
align: {gamma: 0.5, steps: 10}
