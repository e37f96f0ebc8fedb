# @package problem.spectrum
_target_: smd.theory.Spectrum
values: [1.0]
weights: null
