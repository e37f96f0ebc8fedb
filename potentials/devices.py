"""Devices without float64, such as Apple's MPS."""

from functools import cache

import torch


@cache
def widest_float(device: torch.device) -> torch.dtype:
    """Return float64 if the device has it, and otherwise float32."""
    try:
        torch.empty((), dtype=torch.float64, device=device)
    except (RuntimeError, TypeError):
        return torch.float32
    return torch.float64


def float64_device(device: torch.device) -> torch.device:
    """Return the device if it has float64, and otherwise the CPU."""
    return device if widest_float(device) == torch.float64 else torch.device("cpu")
