# SigLIP 2 labels the target. A small network learns both domains, and is shipped alone.
backbone: mobilenetv4_conv_small.e2400_r224_in1k
image_size: 128
rounds: 2
model: {second_backbone: vit_base_patch16_siglip_224.v2_webli, train_blocks: 4}
label: {confident: [0.8, 1.0]}
batch: {per_class: auto}
align: {gamma: 0.5, pseudo_weight: 1.0, steps: 100, optimiser: adamw, lr: 1.0e-3, head_lr: 1.0e-3}
schedule: {rounds: 2, power: 1.0}
