_target_: smd.kernels.Compositional
coefficients: [0.3, 0.5, 0.2]
depth: 3
