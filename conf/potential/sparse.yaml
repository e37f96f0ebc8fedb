_target_: smd.potentials.Sparse
share: 0.9
steps: null  # the run's length
