# @package _global_
defaults:
  - override /recipe: figure1
  - override /stage: tune

epochs: 300

study:
  folder: outputs/smd-train/study-figure1_resnet18
  potentials: l1.1,l3,l10
  rates: 0.003,0.01,0.03,0.1,0.3,1
  decays: "0"
  seeds: 1,2,3,4
