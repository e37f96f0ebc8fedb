"""The steps that take a group's weights to a `Sparse` or `Quantized` target."""
