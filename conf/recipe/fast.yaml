# @package _global_
epochs: 16
batch_size: 512
schedule: linear  # the rate rises in a straight line, and then falls to 0
warmup: 0.2  # the share of the steps over which it rises
augment: true
fit: null  # stop once this share of the training set is classified correctly

recipe:  # the defaults under optimizer
  lr: 0.2
  momentum: 0.9
  weight_decay: 5e-4
  adamw_decay: 0.05
  scale: auto
