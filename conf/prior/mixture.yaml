# @package problem.prior
_target_: smd.theory.GaussianMixture
weights: [0.7, 0.3]
means: [0.0, 1.0]
stds: [0.0, 0.5]
