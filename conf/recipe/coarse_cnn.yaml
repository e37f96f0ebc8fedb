# @package _global_
# What model=coarse_cnn trains with.
defaults: [fast_cnn, _self_]

epochs: 8
batch_size: 128

recipe:
  lr: 0.2
