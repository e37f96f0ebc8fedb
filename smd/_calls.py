"""Calling a model on an input of any of the usual kinds."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor, nn


def run_on(model: nn.Module, inputs: Any) -> list[Tensor]:
    """Return the tensors that a model gives for a tensor, a tuple of arguments or a dict of keywords."""
    if isinstance(inputs, Mapping):
        result = model(**inputs)
    else:
        result = model(*inputs) if isinstance(inputs, tuple) else model(inputs)
    tensors: list[Tensor] = []
    map_tensors(result, tensors.append)
    return tensors


def map_tensors(nested: Any, function: Callable[[Tensor], object]) -> Any:
    """Apply a function to each tensor among nested tuples, lists, mappings and dataclasses."""
    if isinstance(nested, Mapping):
        return {key: map_tensors(value, function) for key, value in nested.items()}
    if isinstance(nested, tuple | list):
        items = [map_tensors(value, function) for value in nested]
        return getattr(nested, "_make", list if isinstance(nested, list) else tuple)(items)
    if is_dataclass(nested) and not isinstance(nested, type):
        vars(mapped := copy(nested)).update(map_tensors(vars(nested), function))
        return mapped
    return function(nested) if isinstance(nested, Tensor) else nested
