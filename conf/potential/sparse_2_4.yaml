_target_: smd.potentials.Sparse
share: 0.5
block: 4
steps: null  # the run's length
