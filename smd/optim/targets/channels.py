"""Removing whole channels, with the slices of every parameter that is tied to them.

A channel's gate is its gains and biases in the norm layers, as in network slimming (Liu et al., 2017), or
its filters if there is no norm. The gate's length has a dual, and is a factor f times that dual. The factor
is 1 for most channels, and falls with their rank to 0 at those that are due to go. They are ranked by the
dual times the length of the weights that read the channel. The weights take their usual step, and are then
multiplied here, in a few torch operations on the weights' device.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from smd._channels import ChannelSet, Member
from smd._engine.guards import State
from smd._engine.shards import local, local_part, whole
from smd.optim.precision import protected
from smd.potentials import Sparse
from smd.potentials.target import progress_at

STATE_KEY = "channels"
_GONE = -1.0
_GREATEST_GROWTH = 2.0  # of a gate in one step, as its direction is mostly noise while it is very short


class ChannelPruner:
    """Takes a model's sets of tied channels to their target.

    It reads the weights before a step and writes them after it. So under `ZeroRedundancyOptimizer`, where
    each rank steps only some tensors, all ranks still decide alike.

    Attributes:
        vector: The state: the step count, and for each channel of each set what its dual has beyond the
            gate's length, or −1 once the channel has gone. The sets are padded to one size.
    """

    def __init__(self, model: nn.Module, sets: Sequence[ChannelSet], target: Sparse) -> None:
        self.target, self._sets = target, sets
        members = [(row, member) for row, each in enumerate(sets) for member in each.members]
        self._params = [model.get_parameter(member.name) for _, member in members]
        self._layouts = self._present_layouts()
        device, width = self._params[0].device, max(each.count for each in sets)
        counts = torch.tensor([[each.count] for each in sets], device="cpu")
        self._padding = (torch.arange(width, device="cpu") >= counts).to(device)
        wanted = [[min(target.zeros_among(each.count), each.count - 1)] for each in sets]
        self._wanted = torch.tensor(wanted, dtype=torch.float32, device=device)
        self._places = torch.arange(1.0, width + 1, dtype=torch.float32, device=device).expand(len(sets), -1)
        self.vector = torch.zeros(1 + len(sets) * width, dtype=torch.float32, device=device)

        # Each position of a member points into a table of the channels: first the gates' factors, then
        # whether the channel is still there, and last a 1 for positions that belong to no channel.
        cells = len(sets) * width
        gates, readers, indices = [], [], []
        for (row, member), param in zip(members, self._params, strict=True):
            cell = torch.where(member.channels >= 0, row * width + member.channels, 2 * cells)
            if is_gate := _is_gate(member, sets[row]):
                gates.append((param, member.dim, cell))
            elif member.role == "input":
                readers.append((param, member.dim, cell))
            index = cell if is_gate else (cells + cell).clamp(max=2 * cells)
            along = [-1 if dim == member.dim else 1 for dim in range(param.ndim)]
            indices.append(local_part(index.view(along), param))
        self._gates, self._readers = (_Lengths(each, cells, device) for each in (gates, readers))
        self._index = torch.cat([index.flatten() for index in indices]).to(device)
        self._factors = torch.ones_like(self._index, dtype=torch.float32)
        parts = self._factors.split([index.numel() for index in indices])
        self._parts = [part.view(index.shape) for part, index in zip(parts, indices, strict=True)]

    def is_valid(self, target: object) -> bool:
        """Return whether the target is the same, and the weights have their shapes and devices."""
        return target == self.target and self._present_layouts() == self._layouts

    def share(self) -> float:
        """Return the share of the channels that has gone. This waits for the device."""
        return int((self.vector[1:] == _GONE).sum()) / sum(each.count for each in self._sets)

    def read_state(self, state: State) -> None:
        """Take the vector from an optimizer's state, which may have been loaded or cleared."""
        loaded = (entry[STATE_KEY] for entry in state.values() if STATE_KEY in entry)
        if (vector := next(loaded, None)) is None:
            self.vector.zero_()
        elif vector.shape != self.vector.shape:
            raise ValueError("The optimizer's state is for a model with other channels.")
        else:
            self.vector.copy_(vector)

    def write_state(self, params: Iterable[Tensor], state: State) -> None:
        """Keep the vector in every parameter's entry, so that each rank finds it after any resharding."""
        for param in params:
            state[param][STATE_KEY] = protected(self.vector, param)

    @torch.no_grad()
    def measure(self) -> None:
        """Count a step, and work out what it will multiply each slice by."""
        step, hidden = self.vector[0].add_(1), self.vector[1:].view(self._padding.shape)
        length, read = (lengths().view(hidden.shape) for lengths in (self._gates, self._readers))
        dual = length + hidden
        importance = torch.where(hidden == _GONE, _GONE, dual * read).masked_fill(self._padding, torch.inf)
        place = torch.empty_like(dual).scatter_(1, importance.argsort(dim=1, stable=True), self._places)

        due = self._wanted * progress_at(step, *self.target.ramp)
        untouched_from = torch.minimum(self._wanted, 2 * due) + 1
        factor = ((place - due) / (untouched_from - due)).clamp(0, 1)
        there = (factor > 0) & (hidden != _GONE)
        growth = torch.where(length > 0, factor * dual / length, 1).clamp(max=_GREATEST_GROWTH)
        hidden.copy_(
            torch.where(there, (dual - growth * length).clamp(min=0), _GONE).masked_fill(self._padding, 0)
        )
        table = torch.cat([(growth * there).flatten(), there.flatten(), self.vector.new_ones(1)])
        torch.index_select(table, 0, self._index, out=self._factors)

    @torch.no_grad()
    def apply(self) -> None:
        """Multiply the slices."""
        for param, factors in zip(self._params, self._parts, strict=True):
            weight = local(param)  # adding a zero turns −0 into 0, which a file need not tell apart
            torch.addcmul(weight.new_zeros(()), weight, factors.to(weight.device), out=weight)

    def _present_layouts(self) -> list[tuple[torch.Size, torch.device]]:
        return [(param.shape, param.device) for param in self._params]


def _is_gate(member: Member, channels: ChannelSet) -> bool:
    return member.role == ("norm" if any(other.role == "norm" for other in channels.members) else "output")


class _Lengths:
    """Measures each channel's Euclidean length, over its slices of some parameters.

    Args:
        slices: For each parameter, the dimension that is sliced, and each slice's cell in the table.
        cells: The size of the table. A slice whose cell is beyond it belongs to no channel.
        device: Where the table is.
    """

    def __init__(
        self, slices: Sequence[tuple[Tensor, int, Tensor]], cells: int, device: torch.device
    ) -> None:
        self._slices = [(param, [x for x in range(param.ndim) if x != dim]) for param, dim, _ in slices]
        self._zero = torch.zeros(1, dtype=torch.float32, device=device)
        # Each cell gets a row of positions, since summing those is deterministic and `index_add` is not.
        cell_at = torch.cat([cell for *_, cell in slices])
        inside = (cell_at < cells).nonzero().flatten()
        ordered, order = cell_at[inside].sort(stable=True)
        column = torch.arange(len(ordered), device="cpu") - torch.searchsorted(ordered, ordered)
        positions = torch.full([cells, int(column.max()) + 1], len(cell_at), device="cpu")
        positions[ordered, column] = inside[order]
        self._positions = positions.to(device)

    def __call__(self) -> Tensor:
        parts = (torch.linalg.vector_norm(x, dim=others) if others else x for x, others in self._slices)
        lengths = torch.cat([*(whole(part).to(self._zero) for part in parts), self._zero])
        return lengths[self._positions].square().sum(dim=1).sqrt()
