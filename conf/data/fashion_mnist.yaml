# @package _global_
data:
  _target_: smd.experiments.train.data.fashion_mnist
  root: ~/.cache/smd-torch/data
  installed: /usr/share/datasets/fashion-mnist  # by Debian's dataset-fashion-mnist
shift: 2
