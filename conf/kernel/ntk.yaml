_target_: smd.kernels.NTK
