"""Distributions of the true weights."""
