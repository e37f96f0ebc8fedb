_target_: smd.experiments.train.model.small_cnn
width: 32
