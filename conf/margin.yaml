defaults:
  - common
  - prior: gaussian
  - spectrum: isotropic
  - _self_
  - preset: null

experiment: margin
problem:
  ratio: [1, 2, 3, 4, 6]  # features per sample: one number or a list
  strength: 1.0  # the standard deviation of the true score
  link: logistic  # or probit, or sign

norms: [1, 1.5, 2, 3]  # the p of each margin, up to .inf
samples: 150
seeds: 20  # draws of the data at each ratio
seed: 0

rounds: 200000  # of AdaBoost
shrinkage: 1.0  # a factor on its steps
steps: 5000  # of SMD
loss: exponential  # or logistic, for SMD

hydra:
  job:
    name: smd-margin
  help:
    header: Sets maximum-margin classifiers, AdaBoost and SMD beside the theory of their limit.
    footer: smd-margin norms=[1,2] samples=100
