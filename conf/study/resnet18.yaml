# @package _global_
defaults:
  - override /stage: tune

epochs: 150
potential_on: weights

study:
  folder: outputs/smd-train/study-resnet18
  potentials: l1.1,l10,optimal_sparse,l1.5,l3,elastic_net,hypentropy,optimal_rademacher
  rates: 0.1,0.2,0.4
  decays: 5e-4,1.5e-3
  seeds: 1,2,3,4
