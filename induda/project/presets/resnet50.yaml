# The default recipe on the paper's backbone.
backbone: resnet50.tv_in1k
align: {gamma: 0.5}
