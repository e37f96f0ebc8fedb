"""What a kernel is made from, and how it is called.

One launch serves many tensors. It works on blocks of `Kernel.block` elements, and finds them in `Tables`.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.overrides import wrap_torch_function

BACKENDS = {"cpu": "numba", "cuda": "triton"}
FIRST_BLOCK, LENGTH, SCALARS, STRIDE, ADDRESSES = range(5)  # the columns of `Tables.spans`

Function = Callable[[Mapping[str, Any]], dict[str, Any]]
Reduction = Literal["sum", "max"]
Launch = Callable[[Sequence[float | Tensor]], None]


class Unfusable(Exception):
    """There is no kernel for this program. The message says why."""


@dataclass(frozen=True, eq=False)
class Program:
    """One pass over some tensors, written in elementwise torch operations.

    Attributes:
        per_tensor: Maps the coefficients and scalars, by name, to more numbers for that tensor. One that
            is named like a scalar is its new value.
        per_element: Maps all those and the tensors to new values of tensors, and to terms of reductions.
        tensors: The dtype of each array that has one element for each weight.
        dtype: That of the scalars and the coefficients.
        coefficients: The numbers that a launch is given.
        device_coefficients: Those of them that may be given as a tensor on the device.
        scalars: The entries of a short vector that each tensor keeps between launches.
        reductions: The scalars that become a sum or a maximum over the tensor. A maximum is one of sizes.
        gate: A scalar that must be positive for a tensor to take part, and never becomes so again.
        examples: Typical values of coefficients, for a search that must know where its function overflows.
        strided_blocks: If not 0, the size of the blocks of `block_members`, whose members lie each tensor's
            stride apart in memory. A kernel then gathers its elements, and has no reductions.
    """

    per_tensor: Function
    per_element: Function
    tensors: Mapping[str, torch.dtype]
    dtype: torch.dtype
    coefficients: tuple[str, ...] = ()
    device_coefficients: tuple[str, ...] = ()
    scalars: tuple[str, ...] = ()
    reductions: Mapping[str, Reduction] = field(default_factory=dict)
    gate: str | None = None
    examples: Mapping[str, float] = field(default_factory=dict)
    strided_blocks: int = 0


@wrap_torch_function(lambda *tensors: tensors)
def where_likely(condition: Tensor, usual: Tensor, otherwise: Tensor) -> Tensor:
    """`torch.where` with a branch hint: a CPU kernel skips `otherwise` wherever it can."""
    return torch.where(condition, usual, otherwise)


@wrap_torch_function(lambda x, size: (x,))
def block_members(x: Tensor, size: int) -> list[Tensor]:
    """Return the first, the second, … element of each element's block of `size` neighbours.

    Here a block is the last dimension. In a kernel it has 2, 4, 8 or 16 elements.
    """
    return list(x.split(1, dim=-1))


class Tables(NamedTuple):
    """Where a launch finds its tensors. All are on the kernel's device.

    Attributes:
        owners: int32, for each block the number of its tensor.
        spans: int64, for each tensor its first block, its length, the address of its scalars, the stride
            of its blocks, and the addresses of the program's tensors but the first, and of `Kernel.held`.
        grads: int64, for each tensor the address of the program's first tensor, or 0 to leave it out. That
            is the gradient, which `zero_grad` frees, and which comes back elsewhere.
        partials: Room for each block's part of each reduction.
        pending: Room for each tensor's new scalars, which must wait until every block has read the old.
    """

    owners: Tensor
    spans: Tensor
    grads: Tensor
    partials: Tensor
    pending: Tensor


class Kernel(Protocol):
    """A compiled program.

    Attributes:
        block: The elements in a block.
        held: The tensors that the program's functions hold, and combine with each element.
    """

    block: int
    held: list[Tensor]

    def bind(self, tables: Tables) -> Launch:
        """Return a function of the coefficients that runs on whatever the tables point to at the time."""


def build(program: Program, device: torch.device) -> Kernel:
    """Return a kernel that is compiled and loaded, or raise `Unfusable`, whatever went wrong."""
    compiler = BACKENDS.get(device.type)
    if compiler is None:
        raise Unfusable(f"there is no kernel for {device.type} tensors")
    try:
        backend = importlib.import_module(f"smd._codegen.{compiler}_kernel")
        kernel: Kernel = backend.CompiledProgram(program, device)
    except Unfusable:
        raise
    except Exception as error:
        raise Unfusable(f"the {compiler} kernel failed with {type(error).__name__}: {error}") from error
    return kernel
