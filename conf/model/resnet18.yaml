_target_: smd.experiments.train.model.resnet18
