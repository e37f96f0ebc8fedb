defaults:
  - common
  - prior: sparse
  - spectrum: isotropic
  - _self_
  - preset: null

problem:
  delta: [0.1, 0.3, 0.5, 0.7]  # samples per weight: one number or a list
  sigma: 0.3  # one number or a list

experiment: risk  # a preset sets it
panels: null  # by name, each with its own prior, spectrum, delta, sigma or potentials
potentials: [1.5, 2, 3, optimal]  # a number is the p of Lp
n: 200  # weights: one number or a list
seeds: 64  # draws of the data at each delta
seed: 0
excess: false  # plot the risk less the noise's

solver: smd  # or interpolate
momentum: 0.99
tolerance: 1e-5  # a run has converged when its residual is this share of the labels, in norm
max_steps: 50000

hydra:
  job:
    name: smd-linear
  help:
    header: Finds interpolators in linear regression, and sets their risk beside the theory's.
    footer: smd-linear problem.delta=0.4 potentials=[1.5,2,optimal]
