"""A table of each layer's zeros, levels and bytes."""

from dataclasses import dataclass

from smd.compress.encodings import encode
from smd.compress.state import Source, named_tensors, on_host


@dataclass(frozen=True)
class TensorSummary:
    """One parameter or buffer.

    Attributes:
        name: Its name in the state dict, or the first of them if it is tied.
        shape: Its shape.
        count: How many entries it has.
        zeros: How many of those are zero.
        levels: How many codes it uses, if `save` stores it as a grid or a palette, and else None.
        encoding: How `save` stores it: "dense", "sparse", "grid" or "palette".
        bytes: Its size in that form.
        dense_bytes: Its size in memory.
    """

    name: str
    shape: tuple[int, ...]
    count: int
    zeros: int
    levels: int | None
    encoding: str
    bytes: int
    dense_bytes: int


@dataclass(frozen=True, repr=False)
class Summary:
    """A model's tensors. It prints as a table, in which biases, norms and other vectors share a line.

    Attributes:
        tensors: Each tensor by name, in the order of the state dict.
    """

    tensors: dict[str, TensorSummary]

    @property
    def bytes(self) -> int:
        """The size of the file that `save` writes, without its header."""
        return sum(tensor.bytes for tensor in self.tensors.values())

    @property
    def dense_bytes(self) -> int:
        """The size of the tensors in memory."""
        return sum(tensor.dense_bytes for tensor in self.tensors.values())

    def __repr__(self) -> str:
        every = list(self.tensors.values())
        lines = [["tensor", "shape", "levels", "encoding", "zeros", "bytes", "dense bytes"]]
        for tensor in (tensor for tensor in every if len(tensor.shape) > 1):
            shape = "x".join(map(str, tensor.shape))
            lines.append([tensor.name, shape, str(tensor.levels or ""), tensor.encoding, *_totals([tensor])])
        if vectors := [tensor for tensor in every if len(tensor.shape) <= 1]:
            lines.append([f"{len(vectors)} other{'s' * (len(vectors) > 1)}", "", "", "", *_totals(vectors)])
        lines.append(["total", "", "", "", *_totals(every)])
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
        )


def summary(model: Source) -> Summary:
    """Return each tensor's zeros, levels, and bytes in the file that `save` would write.

    Args:
        model: The model, or its state dict.

    Examples:
        >>> from torch import nn
        >>> from smd.compress import quantize
        >>> model = nn.Linear(1024, 8)
        >>> quantize(model, 1)
        >>> summary(model)
        tensor    shape  levels  encoding  zeros  bytes  dense bytes
        weight   8x1024       2      grid   0.0%  1,056       32,768
        1 other                             0.0%     32           32
        total                               0.0%  1,088       32,800
    """
    tensors = {}
    for (name, *_), original in named_tensors(model):
        encoded = encode(tensor := on_host(original))
        counts = tensor.numel(), int((tensor == 0).sum()), encoded.layout.get("levels")
        tensors[name] = TensorSummary(
            name, tuple(tensor.shape), *counts, encoded.encoding, encoded.nbytes, tensor.nbytes
        )
    return Summary(tensors)


def _totals(tensors: list[TensorSummary]) -> list[str]:
    share = sum(tensor.zeros for tensor in tensors) / max(1, sum(tensor.count for tensor in tensors))
    return [f"{share:.1%}", f"{sum(x.bytes for x in tensors):,}", f"{sum(x.dense_bytes for x in tensors):,}"]
