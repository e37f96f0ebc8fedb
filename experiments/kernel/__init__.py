"""`smd-kernel`: kernel interpolation and kernel ridge."""
