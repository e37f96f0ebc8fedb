# @package _global_
# Textbook SMD, until the training set is fitted.
epochs: 1000
batch_size: 128
schedule: constant
warmup: 0.0
augment: false
potential_on: all
fit: 1.0

recipe:
  lr: 0.1
  momentum: 0.0
  weight_decay: 0.0
  adamw_decay: 0.0
  scale: null
