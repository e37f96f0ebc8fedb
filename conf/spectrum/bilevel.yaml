# @package problem.spectrum
_target_: smd.theory.Spectrum
values: [4.0, 0.1]
weights: [0.3, 0.7]
