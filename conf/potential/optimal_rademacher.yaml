_target_: smd.theory.optimal_potential
problem:
  _target_: smd.theory.Problem
  delta: 0.5
  sigma: 0.3
  prior:
    _target_: smd.theory.Rademacher
