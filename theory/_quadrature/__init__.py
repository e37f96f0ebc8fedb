"""Expectations over the eigenvalues and the effective observation, as weighted sums."""
