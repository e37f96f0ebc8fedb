_target_: smd.experiments.train.model.from_torchvision
name: ???  # such as resnet50 or vit_b_16
size: null  # the side to which images are resized; null keeps theirs if the model takes it
