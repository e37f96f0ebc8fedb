_target_: smd.experiments.train.data.cifar100
root: ~/.cache/smd-torch/data
