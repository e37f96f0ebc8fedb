defaults:
  - common
  - kernel: exp
  - prior: uniform
  - data: null
  - _self_
  - preset: null

experiment: descent  # or ridge; a preset sets it
n: 1500  # training samples
seeds: 3
seed: 0
device: auto  # the GPU if there is one

# For descent. Each feature is drawn from problem.prior, and centred.
problem:
  sigma: 1.0  # the noise's standard deviation
  std: 0.3  # of each feature; the peaks flatten as it grows
degrees: 3  # the dimensions reach down past this degree's peak
points: 36
dimensions: null  # or a list, in place of that grid

# For ridge
pairs: null  # of classes, such as [[3,8],[4,9]]; null takes the first five of 0/1, 2/3 and so on
ridges: [0, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1, 3, 10, 100]

hydra:
  job:
    name: smd-kernel
  help:
    header: Plots the risk of kernel interpolants against the dimension, or against the ridge.
    footer: smd-kernel kernel=ntk n=1000
