"""Runs an elementwise update over many tensors. It knows no optimizer or potential."""
