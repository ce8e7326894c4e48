# The default recipe on DINOv2-S.
backbone: vit_small_patch14_dinov2.lvd142m
align: {gamma: 0.5}
