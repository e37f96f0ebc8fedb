"""Noticing what has changed between two steps.

A kernel takes addresses on trust, so these checks run at every step, and on a GPU they take longer
than the kernel does for a small model. They use `map`, which is Python's fastest loop, and hold no
state tensor, so that whoever frees or offloads one gets its memory back.
"""

import gc
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from operator import attrgetter, is_, itemgetter
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from smd.layout import layout_check
from smd.shards import any_sharded, local

State = Mapping[Tensor, dict[str, Any]]
_Item = TypeVar("_Item")
_grad = attrgetter("grad")


class Live(NamedTuple):
    """A group's parameters at one step, with this rank's part of their weights and gradients."""

    params: list[Tensor]
    weights: list[Tensor]
    grads: list[Tensor | None]
    state: State

    @staticmethod
    def of(params: list[Tensor], state: State, sharded: bool) -> "Live":
        """Collect them."""
        grads = list(map(_grad, params))
        if sharded:
            return Live(params, list(map(local, params)), list(map(local, grads, params)), state)
        return Live(params, params, grads, state)


def picker(positions: Sequence[int]) -> Callable[[Sequence[_Item]], Sequence[_Item]]:
    """Return a fast function that takes the items at these increasing positions from a list."""
    if not positions or positions[-1] - positions[0] == len(positions) - 1:
        return itemgetter(slice(positions[0], positions[-1] + 1) if positions else slice(0))
    return itemgetter(*positions)


class GroupWatch:
    """Whether a group has the same parameters, its members the same memory, and the rest no gradient."""

    def __init__(self, live: Live, members: Sequence[int]) -> None:
        self._params = list(live.params)
        self._idle = sorted(set(range(len(live.params))) - set(members))
        self._members = picker(members)
        weights = self._members(live.weights)
        self._addresses, self._layouts_hold = list(map(Tensor.data_ptr, weights)), layout_check(weights)

    def holds(self, live: Live) -> bool:
        """Return whether all that is still so."""
        if len(live.params) != len(self._params) or not all(map(is_, live.params, self._params)):
            return False
        if self._idle and not all(live.grads[position] is None for position in self._idle):
            return False
        weights = self._members(live.weights)
        return self._layouts_hold(*weights) and list(map(Tensor.data_ptr, weights)) == self._addresses


class StateWatch:
    """Whether the optimizer's state has the same numbers, and its tensors the same addresses."""

    def __init__(self, state: State) -> None:
        values = _values(state)
        self._types, self._sharded = list(map(type, values)), any_sharded(values)
        self._is_tensor = [isinstance(value, Tensor) and not value.is_sparse for value in values]
        self._is_number = [isinstance(value, float) for value in values]
        self._summary = self._summarise(state, values)

    def holds(self, state: State) -> bool:
        """Return whether all that is still so."""
        values = _values(state)
        return list(map(type, values)) == self._types and self._summarise(state, values) == self._summary

    def _summarise(self, state: State, values: list[Any]) -> tuple[Any, ...]:
        tensors = compress(values, self._is_tensor)
        addresses = map(Tensor.data_ptr, map(local, tensors) if self._sharded else tensors)
        return len(state), list(addresses), list(compress(values, self._is_number))


def _values(state: State) -> list[Any]:
    return gc.get_referents(*state.values())  # the values of all those dicts, in one call
