# @package problem.prior
_target_: smd.theory.Gaussian
mean: 0.0
std: 1.0
