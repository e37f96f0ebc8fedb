# @package _global_
# For smd-kernel
defaults:
  - override /data: mnist

experiment: ridge
