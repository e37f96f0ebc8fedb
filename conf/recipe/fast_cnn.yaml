# @package _global_
# What model=fast_cnn trains with, after cifar10-airbench.
epochs: 9
batch_size: 256
schedule: linear
warmup: 0.2
augment: true
flip: alternating
shift: 1
label_smoothing: 0.2
fit: null

recipe:
  lr: 0.6
  momentum: 0.9
  nesterov: true
  weight_decay: 5e-4
  adamw_decay: 0.05
  scale: auto
