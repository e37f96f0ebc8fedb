"""Exact solvers for the weights at which mirror descent ends."""
