_target_: smd.potentials.Lp
p: 1.5
