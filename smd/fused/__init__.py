"""The fused step: kernels that are traced from the update rule and printed as Numba or Triton."""

from smd.fused.launch import FusedBatch, Kernel, build, capturing, fits
from smd.fused.trace import Unfusable

__all__ = ["FusedBatch", "Kernel", "Unfusable", "build", "capturing", "fits"]
