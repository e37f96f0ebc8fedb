"""Linear regression: each potential's risk and weights, the bounds, and ψ*."""
