"""The arithmetic that a run uses."""

from typing import Any

import torch

from smd.experiments.runs import Run

PRECISIONS = ("auto", "bfloat16", "float32")


def choose_precision(option: str, device: torch.device, earlier: Run | None = None) -> str:
    """Return float32 or bfloat16. Under "auto", a run that resumes keeps what it began with."""
    if option != "auto":
        return option
    # Version 0.5.0 left the precision unrecorded, and on the same kind of device it chose as we do.
    if earlier and ("precision" in earlier.results or earlier.device_type != device.type):
        return earlier.precision
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native else "float32"


def tf32_operations(precision: str, device: torch.device) -> list[str]:
    """Return the kinds of float32 operation whose inputs the GPU rounds to TF32's 10 bits of mantissa."""
    if precision != "float32" or device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return []
    cudnn: Any = torch.backends.cudnn  # its type hints lack `conv`
    backends = {"convolutions": cudnn.conv, "matrix products": torch.backends.cuda.matmul}
    return [name for name, backend in backends.items() if backend.fp32_precision == "tf32"]
