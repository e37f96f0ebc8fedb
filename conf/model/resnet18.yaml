_target_: smd.experiments.train.model.resnet18
width: null  # the channels of the first stage; null leaves it to the model, whose own is 64
