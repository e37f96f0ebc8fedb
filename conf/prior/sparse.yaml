# @package problem.prior
_target_: smd.theory.SparseGaussian
density: 0.3
