"""Magnitude pruning and uniform quantisation, for real weights and for their predicted distribution."""

from smd.potentials.compression import best_step, prune, quantize, require_share, rounded

__all__ = ["best_step", "prune", "quantize", "require_share", "rounded"]
