# The paper's losses, labeller, augmentation and length. docs/method.md lists what still differs.
backbone: resnet50.tv_in1k
rounds: 8
label: {method: kmeans, memory: 0.0}
flow: {steps: 500}
align:
  gamma: 0.5
  softmax: true
  pseudo_weight: 0.0
  augment: paper
  steps: 500
  lr: 1.0e-3
  head_lr: 2.0e-3
schedule: {rounds: 8}
evaluate: {refit_head: false}
