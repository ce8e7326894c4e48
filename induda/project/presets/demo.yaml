# The shipped params.yaml: a small network, trained from scratch.
backbone: digits-cnn
