_target_: smd.potentials.Lp
p: 10
