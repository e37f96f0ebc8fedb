"""CUDA graphs."""

import torch


def capturing() -> bool:
    """Return whether work for the GPU is being recorded into a CUDA graph."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
