"""The channels that a model can do without, and the slices of its parameters that are tied to each.

Torch-Pruning's dependency graph (Fang et al., "DepGraph", 2023) proposes the sets. The graph takes every
operation that it does not know to be elementwise, so each set is then put to the test on a copy of the model.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from smd._calls import map_tensors, run_on
from smd._depgraph import dependency_groups
from smd._layers import CHANNEL_NORMS, CONVOLUTIONS, input_dim, is_conv1d, is_depthwise, with_tensors
from smd._weights import require_model

Role = Literal["output", "norm", "input"]

# The test removes half of a set, so a wrong set changes the next layer's input by a large part of its norm.
# A right one changes it by rounding alone, which is about 1e-3 where a GPU convolves in TF32.
_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False)
class Member:
    """The slices of one parameter that belong to a set of channels.

    Attributes:
        name: The parameter's name in `named_parameters`.
        dim: The dimension along which it is sliced.
        role: "output" for the filters and bias of a layer that produces the channels, a depthwise convolution
            included; "norm" for a norm's gain and bias; "input" for the slices of a layer that reads them.
        channels: For each position along `dim`, its channel, or -1 for none. In int64, on the CPU.
    """

    name: str
    dim: int
    role: Role
    channels: Tensor

    def positions(self, chosen: Tensor) -> Tensor:
        """Return a mask of the positions along `dim`, for a mask of the set's channels."""
        return chosen[self.channels] & (self.channels >= 0)

    def per_channel(self, values: Tensor, count: int) -> Tensor:
        """Return each channel's sum of values that have the parameter's shape, in float32 on the CPU."""
        sums = values.movedim(self.dim, 0).reshape(len(self.channels), -1).sum(1).float().cpu()
        return torch.zeros(count + 1).index_add_(0, self.channels + 1, sums)[1:]


@dataclass(frozen=True, eq=False)
class ChannelSet:
    """`count` channels, each of which can be removed once its "output" and "norm" slices are zero."""

    count: int
    members: tuple[Member, ...]


def tied_channels(model: nn.Module, example_input: Any) -> list[ChannelSet]:
    """Return the sets of coupled channels, which can be removed together once they are zero.

    They leave out the model's outputs, widths that are normalised across channels, attention heads, grouped
    convolutions, and channels that pass through a function with f(0) ≠ 0. No position is in two sets. The
    sets follow from the architecture alone, in the order of the parameters, and the model is not touched.

    Args:
        model: The model.
        example_input: A small batch: a tensor, a tuple of arguments, or a dict of keyword arguments.
    """
    return Probe(model, example_input).channel_sets()


class Probe:
    """A copy of a model with random weights, on which a removal is tried out."""

    def __init__(self, model: nn.Module, example_input: Any) -> None:
        require_model(model)
        self._generator = torch.Generator().manual_seed(0)
        with torch.inference_mode(False), torch.no_grad():
            self._model = _randomised(model, self._generator)
            self._inputs = map_tensors(example_input, self._as_input)
            try:
                run_on(self._model, self._inputs)
            except Exception as error:  # the model's own code may raise anything
                raise ValueError(f"The model does not run on example_input: {error}") from error

    def channel_sets(self) -> list[ChannelSet]:
        """Return the sets that pass the test, as `tied_channels` describes them."""
        order = {name: place for place, (name, _) in enumerate(self._model.named_parameters())}
        with torch.inference_mode(False):
            proposed = [tied for tied in _proposed(self._model, self._inputs) if tied.count > 1]
        sets: list[ChannelSet] = []
        for tied in sorted(proposed, key=lambda tied: min(order[member.name] for member in tied.members)):
            # An odd number, which a model that splits its width into equal parts does not survive.
            half = torch.randperm(tied.count, generator=self._generator) < ((tied.count - 1) // 2 | 1)
            if not _overlaps(tied, sets) and self.is_removable(tied, half, ("output", "norm")):
                sets.append(tied)
        return sets

    @torch.no_grad()
    def is_removable(self, channel_set: ChannelSet, chosen: Tensor, roles: tuple[Role, ...]) -> bool:
        """Return whether removing the masked channels is the same as zeroing their slices in these roles.

        The two are compared at the outputs, and at the input of each layer that reads the channels.
        """
        model, zeroed = self._model, dict[Tensor, Tensor]()
        for member in channel_set.members:
            if member.role in roles:
                param = model.get_parameter(member.name)
                indices = _indices(member.positions(chosen), param)
                zeroed[param] = zeroed.get(param, param).index_fill(member.dim, indices, 0)
        readers = [member for member in channel_set.members if member.role == "input"]
        try:
            (outputs, seen), (cut_outputs, cut_seen) = (
                _observed(with_tensors(model, tensors), self._inputs, readers)
                for tensors in (zeroed, cut_tensors(model, [(channel_set, chosen)]))
            )
        except Exception:  # the model's own code insists on the width, in any way that it likes
            return False
        pairs = list(zip(outputs, cut_outputs, strict=True))
        for (member, whole), (_, cut) in zip(seen, cut_seen, strict=True):
            gone = member.positions(chosen).to(whole.device)
            if "input" not in roles and whole[gone].any():
                return False
            pairs.append((whole[~gone], cut))
        return all(_agree(*pair) for pair in pairs)

    def _as_input(self, tensor: Tensor) -> Tensor:
        copy = tensor.to(_wide(tensor), copy=True).detach()
        if copy.is_floating_point() and not copy.any():  # a model without biases would see nothing
            copy.copy_(torch.rand(copy.shape, generator=self._generator))
        return copy


def prunable(sets: Iterable[ChannelSet], weights: Mapping[str, Tensor]) -> list[ChannelSet]:
    """Return the sets that only these weights produce, or raise if there is none."""

    def is_excluded(member: Member) -> bool:
        return member.role == "output" and member.name.endswith("weight") and member.name not in weights

    found = [tied for tied in sets if not any(map(is_excluded, tied.members))]
    if not found:
        raise ValueError("The model has no channels that can be removed, outside the excluded layers.")
    return found


@torch.no_grad()
def cut_tensors(model: nn.Module, removals: Iterable[tuple[ChannelSet, Tensor]]) -> dict[Tensor, Tensor]:
    """Return what is left of each parameter and buffer that loses the masked channels of a set."""
    gone: dict[tuple[Tensor, int], Tensor] = {}
    for channel_set, chosen in removals:
        for member in channel_set.members:
            tensors: list[Tensor] = [model.get_parameter(member.name)]
            if member.role == "norm":  # the running statistics go with the gain
                tensors += [buffer for buffer in _layer_of(model, member).buffers() if buffer.ndim]
            for tensor in tensors:
                gone[tensor, member.dim] = member.positions(chosen) | gone.get((tensor, member.dim), False)
    cut: dict[Tensor, Tensor] = {}
    for (tensor, dim), positions in gone.items():
        kept = cut.get(tensor, tensor).index_select(dim, _indices(~positions, tensor))
        if tensor.ndim == 4 and not tensor.is_contiguous():
            kept = kept.contiguous(memory_format=torch.channels_last)
        cut[tensor] = kept
    return cut


def _proposed(probe: nn.Module, inputs: Any) -> Iterator[ChannelSet]:
    """Yield the dependency graph's groups that hold only layers which we can cut."""
    names: dict[Tensor, str] = {param: name for name, param in probe.named_parameters()}

    def can_cut(layer: nn.Module, produces: bool) -> bool:
        slices = _slices(layer, produces)
        return bool(slices) and all(param in names for param, _, _ in slices)

    for group in dependency_groups(probe, lambda model: run_on(model, inputs), can_cut):
        members: dict[tuple[str, int], Member] = {}
        for layer, produces, channel_at in group:
            for param, dim, role in _slices(layer, produces):
                channels = torch.tensor([channel_at.get(place, -1) for place in range(param.shape[dim])])
                members[names[param], dim] = Member(names[param], dim, role, channels)
        yield ChannelSet(len(group[0].channel_at), tuple(members.values()))


def _slices(layer: Any, produces: bool) -> list[tuple[Tensor, int, Role]]:
    """Return the parameters that go with a layer's output or input channels, or none if it cannot be cut."""
    if isinstance(layer, CHANNEL_NORMS):
        return [(param, 0, "norm") for param in layer.parameters()]
    if isinstance(layer, nn.PReLU):
        return [(layer.weight, 0, "input")]
    if is_depthwise(layer):
        return [(param, 0, "output") for param in (layer.weight, layer.bias) if param is not None]
    if (
        not (isinstance(layer, (nn.Linear, *CONVOLUTIONS)) or is_conv1d(layer))
        or getattr(layer, "groups", 1) > 1
    ):
        return []
    if not produces:
        return [(layer.weight, input_dim(layer), "input")]
    outputs = ((layer.weight, 1 - input_dim(layer)), (layer.bias, 0))
    return [(param, dim, "output") for param, dim in outputs if param is not None]


def _overlaps(candidate: ChannelSet, sets: list[ChannelSet]) -> bool:
    claimed = {(member.name, member.dim): member.channels >= 0 for member in candidate.members}
    others = (member for other in sets for member in other.members if (member.name, member.dim) in claimed)
    return any((claimed[member.name, member.dim] & (member.channels >= 0)).any() for member in others)


def _observed(
    model: nn.Module, inputs: Any, readers: list[Member]
) -> tuple[list[Tensor], list[tuple[Member, Tensor]]]:
    """Return a throwaway model's outputs, and what each reader was given, with the channels first."""
    seen: list[tuple[Member, Tensor]] = []
    for member in readers:

        def record(layer: nn.Module, arguments: tuple[Tensor, ...], member: Member = member) -> None:
            spatial = len(layer.kernel_size) if isinstance(layer, CONVOLUTIONS) else 0
            dim = 1 if isinstance(layer, nn.PReLU) else -1 - spatial
            seen.append((member, arguments[0].movedim(dim, 0).clone()))

        _layer_of(model, member).register_forward_pre_hook(record)
    return run_on(model, inputs), seen


def _agree(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
    first, second = (x.float().nan_to_num(0, 0, 0) for x in (first, second))  # such as masked logits
    return bool((first - second).norm() <= _TOLERANCE * first.norm())


def _randomised(model: nn.Module, generator: torch.Generator) -> nn.Module:
    """Return a copy for evaluation with random weights, as zero weights would pass any test."""

    def uniform(like: Tensor, low: float, high: float) -> Tensor:
        return torch.empty(like.shape).uniform_(low, high, generator=generator).to(like.device, _wide(like))

    tensors = {buffer: buffer.to(_wide(buffer), copy=True) for buffer in model.buffers()}
    for norm in model.modules():
        if isinstance(norm, CHANNEL_NORMS):
            ranges = ((norm.running_mean, -0.2, -0.1), (norm.running_var, 0.5, 1))
            tensors |= {
                tensor: uniform(tensor, low, high) for tensor, low, high in ranges if tensor is not None
            }
    for param in model.parameters():
        if param.is_floating_point():
            bound = math.sqrt(3 / max(1, math.prod(param.shape[1:])))
            tensors[param] = uniform(param, -bound, bound) if param.ndim > 1 else uniform(param, 0.25, 0.75)
    probe = with_tensors(model, tensors).eval()
    for param in probe.parameters():
        if param.is_floating_point():
            param.requires_grad_()
    return probe


def _wide(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.dtype in (torch.float16, torch.bfloat16) else tensor.dtype


def _indices(mask: Tensor, like: Tensor) -> Tensor:
    return mask.nonzero().flatten().to(like.device)


def _layer_of(model: nn.Module, member: Member) -> nn.Module:
    return model.get_submodule(member.name.rpartition(".")[0])
