"""Hydra's configuration for the commands."""
