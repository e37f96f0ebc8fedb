# @package _global_
defaults:
  - figure1_resnet18
  - override /model: small_cnn

epochs: 100
samples: 5000  # few enough for this model to fit

study:
  folder: outputs/smd-train/study-figure1_small_cnn
