"""The commands, built on Hydra."""
