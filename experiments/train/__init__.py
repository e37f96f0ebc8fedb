"""`smd-train`: ResNet-18 on images."""
