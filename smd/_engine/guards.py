"""Guards, which detect that parameters or state have been replaced or moved between two steps.

A kernel takes addresses on trust, so these checks run at every step, and on a GPU they take longer
than the kernel does for a small model. They use `map`, which is Python's fastest loop, and hold no
large state tensor, so that whoever frees or offloads one gets its memory back.
"""

import gc
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter, is_, itemgetter
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from smd._engine.shards import any_sharded, local
from smd._torch import address_guard, layout_guard

State = Mapping[Tensor, dict[str, Any]]
_Item = TypeVar("_Item")
_grad = attrgetter("grad")


class Operands(NamedTuple):
    """A group's parameters at one step, with this rank's part of their weights and gradients."""

    params: list[Tensor]
    weights: list[Tensor]
    grads: list[Tensor | None]
    state: State

    @staticmethod
    def of(params: list[Tensor], state: State, sharded: bool) -> "Operands":
        """Collect the weights and gradients of these parameters."""
        grads = list(map(_grad, params))
        if sharded:
            return Operands(params, list(map(local, params)), list(map(local, grads, params)), state)
        return Operands(params, params, grads, state)


def picker(positions: Sequence[int]) -> Callable[[list[_Item]], list[_Item]]:
    """Return a fast function that takes the items at these increasing positions from a list."""
    if not positions or positions[-1] - positions[0] == len(positions) - 1:
        return itemgetter(slice(positions[0], positions[-1] + 1) if positions else slice(0))
    pick = itemgetter(*positions)
    return lambda items: [*pick(items)]


class GroupGuard:
    """Whether a group has the same parameters, its members the same memory, and the rest no gradient."""

    def __init__(self, operands: Operands, members: Sequence[int]) -> None:
        self._params = list(operands.params)
        self._idle = sorted(set(range(len(operands.params))) - set(members))
        self._members = picker(members)
        weights = self._members(operands.weights)
        self._same_addresses, self._same_layouts = address_guard(weights), layout_guard(weights)

    def is_valid(self, operands: Operands) -> bool:
        """Return whether the group is as it was when the guard was made."""
        if len(operands.params) != len(self._params) or not all(map(is_, operands.params, self._params)):
            return False
        if self._idle and not all(operands.grads[position] is None for position in self._idle):
            return False
        weights = self._members(operands.weights)
        return self._same_layouts(*weights) and self._same_addresses(weights)


class StateGuard:
    """Whether an optimizer's state has the same entries, with its tensors at the same addresses.

    Args:
        state: The state.
        small: The keys of small tensors. The guard holds those, and can then compare them by identity,
            which is quicker. Whoever moves the state through `.data` moves the first too.
    """

    def __init__(self, state: State, small: Collection[str]) -> None:
        values = _values(state)
        is_small = {id(entry[key]) for entry in state.values() for key in small if key in entry}
        held = [place for place, value in enumerate(values) if id(value) in is_small]
        addressed = [
            place
            for place, value in enumerate(values)
            if isinstance(value, Tensor)
            and not value.is_sparse
            and (id(value) not in is_small or place == held[0])
        ]
        self._sizes, self._sharded = (len(state), len(values)), any_sharded(values)
        self._pick_held, self._pick_addressed = picker(held), picker(addressed)
        self._held, self._same_addresses = self._pick_held(values), address_guard(self._addressed(values))

    def is_valid(self, state: State) -> bool:
        """Return whether the state is as it was when the guard was made."""
        values = _values(state)
        return (
            (len(state), len(values)) == self._sizes
            and all(map(is_, self._pick_held(values), self._held))
            and self._same_addresses(self._addressed(values))
        )

    def _addressed(self, values: list[Any]) -> list[Any]:
        tensors = self._pick_addressed(values)
        return list(map(local, tensors)) if self._sharded else tensors


def _values(state: State) -> list[Any]:
    return gc.get_referents(*state.values())  # the values of all those dicts, in one call
