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

from smd._engine.shards import any_sharded, local
from smd._torch import layout_guard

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


def picker(positions: Sequence[int]) -> Callable[[Sequence[_Item]], Sequence[_Item]]:
    """Return a fast function that takes the items at these increasing positions from a list."""
    if not positions or positions[-1] - positions[0] == len(positions) - 1:
        return itemgetter(slice(positions[0], positions[-1] + 1) if positions else slice(0))
    return itemgetter(*positions)


class GroupGuard:
    """Whether a group has the same parameters, its members the same memory, and the rest no gradient."""

    def __init__(self, operands: Operands, members: Sequence[int]) -> None:
        self._params = list(operands.params)
        self._idle = sorted(set(range(len(operands.params))) - set(members))
        self._members = picker(members)
        weights = self._members(operands.weights)
        self._addresses, self._same_layouts = list(map(Tensor.data_ptr, weights)), layout_guard(weights)

    def is_valid(self, operands: Operands) -> bool:
        """Return whether the group is as it was when the guard was made."""
        if len(operands.params) != len(self._params) or not all(map(is_, operands.params, self._params)):
            return False
        if self._idle and not all(operands.grads[position] is None for position in self._idle):
            return False
        weights = self._members(operands.weights)
        return self._same_layouts(*weights) and list(map(Tensor.data_ptr, weights)) == self._addresses


class StateGuard:
    """Whether the tensors in an optimizer's state have the same addresses."""

    def __init__(self, state: State) -> None:
        values = _values(state)
        self._sharded = any_sharded(values)
        is_tensor = [isinstance(value, Tensor) and not value.is_sparse for value in values]
        self._is_tensor = None if all(is_tensor) else is_tensor
        self._summary = self._summarise(state)

    def is_valid(self, state: State) -> bool:
        """Return whether the state is as it was when the guard was made."""
        try:
            return self._summarise(state) == self._summary
        except (RuntimeError, TypeError):  # an entry no longer has an address
            return False

    def _summarise(self, state: State) -> tuple[int, int, list[int]]:
        values = _values(state)
        tensors = values if self._is_tensor is None else compress(values, self._is_tensor)
        return (
            len(state),
            len(values),
            list(map(Tensor.data_ptr, map(local, tensors) if self._sharded else tensors)),
        )


def _values(state: State) -> list[Any]:
    return gc.get_referents(*state.values())  # the values of all those dicts, in one call
