# @package _global_
defaults:
  - override /recipe: fast_cnn

model:
  _target_: smd.experiments.train.fast_cnn.fast_cnn
  width: 32
