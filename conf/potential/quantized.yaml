_target_: smd.potentials.Quantized
bits: 1  # or ternary, 2, 3, 4, 8
steps: null  # the run's length
