# @package problem.prior
_target_: smd.theory.Laplace
mean: 0.0
scale: 0.7071067811865476
