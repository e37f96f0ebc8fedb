# @package _global_
defaults:
  - ridge

n: 14000  # every image of two MNIST digits
