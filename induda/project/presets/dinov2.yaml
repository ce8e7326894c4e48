# The default recipe on DINOv2-S, the default for your own images.
backbone: vit_small_patch14_dinov2.lvd142m
align: {gamma: 0.5}
