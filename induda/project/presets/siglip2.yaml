# The default recipe on SigLIP 2 (ViT-B/16), the default for your own images.
backbone: vit_base_patch16_siglip_224.v2_webli
align: {gamma: 0.5}
