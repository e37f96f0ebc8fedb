# @package _global_
# For smd-kernel
defaults:
  - ridge

n: 14000  # every image of two MNIST digits
