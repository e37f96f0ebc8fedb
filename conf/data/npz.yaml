_target_: smd.experiments.train.data.npz
path: ???  # holds x_train, y_train, x_test and y_test: images, or a table
