# @package _global_
data:
  _target_: smd.experiments.train.data.mnist
  root: ~/.cache/smd-torch/data
flip: false  # a mirrored digit is not that digit
shift: 2
