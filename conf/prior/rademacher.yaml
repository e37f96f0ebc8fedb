# @package problem.prior
_target_: smd.theory.Rademacher
