# @package _global_
exclude: []  # every layer narrows, but for the outputs

potential:
  _target_: smd.potentials.Sparse
  share: 0.5
  by: channel
  steps: null  # the run's length
