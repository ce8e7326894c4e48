# The whole truth about a run. `induda init . --preset NAME` rewrites values and keeps comments.
# `auto` follows the backbone; docs/parameters.md gives each rule.
# A labeller, flow, loss or distance may be your own, by its import path: my_module:name.

source: digits/fonts        # labelled images: a path, or a name such as office-31/amazon
target: digits/handwritten  # the images to adapt to; labels, if any, are for scoring alone
labels: null                # a table of a few target labels, such as a filled-in review
backbone: digits-cnn        # digits-cnn (trained from scratch) or any timm model
weights: null               # a local checkpoint, in place of timm's download; a fitting head is kept
image_size: auto            # side of the network's input, in pixels
seed: 0                     # all randomness derives from it
rounds: 4                   # cycles of pseudo-label > flow > align; 0 gives the source-only model
tau_frac: 0.5               # share of channels that a class's mask calls domain-invariant

model:
  light: false              # for CPUs: shared batch norm, trunk computed once; `auto` augments nothing
  train_blocks: auto        # how many of the backbone's last blocks are trained
  flip: auto                # false where a mirror image changes the class
  second_backbone: null     # a frozen timm model that labels the target, and is not shipped
  resize: auto              # images are squashed to this side, and the centre is the input
  mean: auto                # of red, green and blue, as in [0.485, 0.456, 0.406]
  std: auto                 # their deviations

pretrain:
  steps: auto               # on the source: of the head, or of all of digits-cnn

label:
  method: refined           # refined | kmeans
  confident: [0.5, 0.625, 0.75, 0.875, 1.0]  # share of each class to train on, by round
  d0: null                  # a distance threshold, in place of those shares
  memory: 0.5               # weight of the earlier rounds' soft labels

batch:
  classes: 10               # classes in a batch
  per_class: 3              # images per class and domain; auto: 30 in all

flow:
  kind: coupling            # coupling | two-flows | doublemap
  blocks: 5                 # coupling blocks
  steps: 100                # per round; 0 leaves the flow untrained
  lr: 3.0e-4                # AdamW's rate
  swap: 0.3                 # weight of L_swap
  con: 0.3                  # weight of L_con
  distance: cdd             # in L_swap: cdd | l2

align:
  loss: induda              # induda (L_align) | can (CDD between the domains)
  gamma: 2.0                # weight of that loss
  distance: cdd             # in that loss: cdd | l2
  noise: true               # false: no noise in the domain-specific channels
  softmax: false            # also measure the distance on softmax outputs
  pseudo_weight: 0.5        # weight of cross-entropy on the pseudo-labels
  augment: auto             # photo | paper | digits
  steps: 75                 # per round, for up to 3000 target images; grows in proportion
  optimiser: auto           # sgd | adamw
  lr: auto                  # the backbone's rate
  head_lr: auto             # the head's rate

schedule:
  rounds: 4                 # the rates fall by (1 + 10 p)^-power over this many rounds
  power: 0.75               # the paper has 2.25 on VisDA

evaluate:
  refit_head: true          # fit the head again, on the source and the pseudo-labelled target

# Each round's predecessor, as DVC has no arithmetic. `induda init . --set rounds=N` extends it.
previous: {'1': 0, '2': 1, '3': 2, '4': 3, '5': 4, '6': 5}
