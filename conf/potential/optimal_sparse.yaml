_target_: smd.theory.optimal_potential
problem:
  _target_: smd.theory.Problem
  delta: 0.3
  sigma: 0.3
  prior:
    _target_: smd.theory.SparseGaussian
    density: 0.3
