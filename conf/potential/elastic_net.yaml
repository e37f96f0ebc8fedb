_target_: smd.potentials.ElasticNet
l1: 0.5
