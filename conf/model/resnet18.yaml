_target_: smd.experiments.train.model.resnet18
width: 64  # the channels of the first stage, which double in each of the other three
