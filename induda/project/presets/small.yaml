# SigLIP 2 labels the target. A small network learns both domains, and is shipped alone.
backbone: convnext_atto.d2_in1k
image_size: 128
rounds: 2
model: {second_backbone: vit_base_patch16_siglip_224.v2_webli}
label: {confident: [0.8, 1.0]}
batch: {per_class: auto}
flow: {steps: 30}
align: {gamma: 0.5, pseudo_weight: 1.0, steps: 100, optimiser: adamw, lr: 2.0e-4}
schedule: {rounds: 2, power: 1.0}
