# @package _global_
defaults:
  - override /data: mnist

experiment: ridge
