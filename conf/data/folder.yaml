_target_: smd.experiments.train.folders.folder
path: ???  # holds CLASS/IMAGE, or train/CLASS/IMAGE and test/CLASS/IMAGE
splits: auto  # or the subfolders [TRAIN,TEST] or [TRAIN]; [] if each subfolder is a class
size: null  # the side of the square to which each image is scaled and cropped
test: 0.2  # the share held out where there is no test folder
