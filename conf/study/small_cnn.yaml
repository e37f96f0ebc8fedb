# @package _global_
defaults:
  - resnet18
  - override /model: small_cnn

epochs: 10
batch_size: 256

study:
  folder: outputs/smd-train/study-small_cnn
  rates: 0.08,0.2,0.5,1.25
  decays: 1e-4,5e-4
