_target_: smd.kernels.InnerProduct  # exp(x·z / d)
