"""The engine's input: a description of one step."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from smd._codegen.program import Function, Kernel, Program, Unfusable, build
from smd._engine.layout import Blocks, is_flat


class Search(NamedTuple):
    """A pass that is given sums over all the group's tensors, and is repeated while its gate stays open.

    An update's last three passes belong to it: that pass without the gate, one with the gate that renews the
    terms for the next round, and the first again with the gate.

    Attributes:
        terms: Maps a table with a row of scalars for each tensor to the columns that are to be summed.
        totals: The scalars that get those sums before each round.
        rounds: The most rounds.
    """

    terms: Callable[[Tensor], Tensor]
    totals: slice
    rounds: int


@dataclass(frozen=True, eq=False)
class Update:
    """One step of a tensor, as programs whose tensors are "grad", "weight" and entries of its state.

    Attributes:
        name: What a message calls it.
        passes: The programs, in order. All have the same tensors and scalars.
        scalars_key: The entry of the state that holds the scalars, if there are any.
        uniform: Whether all elements are treated alike, so that a tensor may be taken in pieces.
        on_rows: The last pass's `per_element` for the rows of a sparse gradient, if no others have to change.
        blocks: The blocks whose members a pass looks at together.
        by_row: Whether each slice along dimension 0 has scalars of its own. Those must be the same in all
            slices but for the reductions, which come last.
        search: How the last passes share sums over the group.
    """

    name: str
    passes: tuple[Program, ...]
    scalars_key: str | None
    uniform: bool = True
    on_rows: Function | None = None
    blocks: Blocks | None = None
    by_row: bool = False
    search: Search | None = None
    _kernels: dict[torch.device, tuple[Kernel, ...] | str] = field(default_factory=dict)

    @property
    def state_keys(self) -> tuple[str, ...]:
        """The entries of the state that have the weight's shape."""
        return tuple(self.passes[0].tensors)[2:]

    def suits_a_kernel(self, weight: Tensor, grad: Tensor | None) -> bool:
        """Return whether a weight lies in memory as a kernel needs, and all of it has to be visited."""
        if not is_flat(weight) or (self.on_rows and grad is not None and grad.is_sparse):
            return False
        return not self.by_row or len(weight) <= 1 or weight.stride(0) * len(weight) == weight.numel()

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
