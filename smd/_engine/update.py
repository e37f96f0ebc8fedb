"""What the engine is given to run."""

import warnings
from dataclasses import dataclass, field

import torch
from torch import Tensor

from smd._codegen.program import Function, Kernel, Program, Unfusable, build


@dataclass(frozen=True, eq=False)
class Update:
    """One step of a tensor, as programs whose tensors are "grad", "weight" and entries of its state.

    Attributes:
        name: What a message calls it.
        passes: The programs, in order. All have the same tensors and scalars.
        scalars_key: The entry of the state that holds the scalars, if there are any.
        uniform: Whether all elements are treated alike, so that a tensor may be taken in pieces.
        on_rows: The last pass's `per_element` for the rows of a sparse gradient, if no others have to change.
    """

    name: str
    passes: tuple[Program, ...]
    scalars_key: str | None
    uniform: bool
    on_rows: Function | None
    _kernels: dict[torch.device, tuple[Kernel, ...] | str] = field(default_factory=dict)

    @property
    def state_keys(self) -> tuple[str, ...]:
        """The entries of the state that have the weight's shape."""
        return tuple(self.passes[0].tensors)[2:]

    def skips_zeros(self, grad: Tensor | None) -> bool:
        """Return whether a gradient is sparse, and the step needs only the weights that it names."""
        return grad is not None and grad.is_sparse and self.on_rows is not None

    def kernels(self, device: torch.device, required: bool) -> tuple[Kernel, ...]:
        """Return a kernel for each pass. If there are none, raise if they are required, or else warn once."""
        if first_time := device not in self._kernels:
            try:
                self._kernels[device] = tuple(build(program, device) for program in self.passes)
            except Unfusable as reason:
                self._kernels[device] = str(reason)  # without its frames, which hold tensors
        kernels = self._kernels[device]
        if not isinstance(kernels, str):
            return kernels
        problem = f"step for {self.name} cannot be fused: {kernels}"
        if required:
            raise RuntimeError(f"fused=True, but the {problem}.")
        if first_time:
            advice = (
                "It takes the slower path in plain torch, which fused=False chooses without this warning."
            )
            warnings.warn(f"The {problem}. {advice}", stacklevel=1)
        return ()
