_target_: smd.potentials.Hypentropy
beta: 0.1
