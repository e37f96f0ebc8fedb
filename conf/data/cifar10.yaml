_target_: smd.experiments.train.data.cifar10
root: ~/.cache/smd-torch/data
