# @package problem.prior
_target_: smd.theory.Uniform
low: -1.7320508075688772
high: 1.7320508075688772
