"""The optimizers. A step is a direction, such as SGD's, taken in the geometry of a potential."""
