"""A potential split into its form and its hyperparameters, so that one kernel serves all their values.

`Potential.hyperparameter_names` lists the attributes to look at. An attribute that is itself a potential adds
its hyperparameters. A tensor varies by coordinate, and so counts as part of the form.
"""

from collections.abc import Iterator
from numbers import Real
from typing import Any

from smd.potentials.base import Potential
from smd.potentials.coordinates import attributes, replaced


def values_of(potential: Potential) -> list[float]:
    """Return a potential's hyperparameters, in the order of their names."""
    values = []
    for value in (getattr(potential, name) for name in potential.hyperparameter_names):
        if isinstance(value, Potential):
            values += values_of(value)
        elif isinstance(value, Real):
            values.append(float(value))
    return values


def form_of(potential: Potential) -> list[Any]:
    """Return the class and all other attributes. The same objects in the same order are the same form."""
    if not potential.hyperparameter_names:
        return [potential, *attributes(potential)]
    form: list[Any] = [type(potential)]
    for name, value in vars(potential).items():
        if isinstance(value, Potential):
            form += form_of(value) if name in potential.hyperparameter_names else [value, *attributes(value)]
        elif not (name in potential.hyperparameter_names and isinstance(value, Real)):
            form.append(value)
    return form


def with_values(potential: Potential, values: Iterator[Any]) -> Potential:
    """Return a copy with the next values as its hyperparameters. They are tensors in a trace."""
    changes = {}
    for name in potential.hyperparameter_names:
        if isinstance(value := getattr(potential, name), Potential):
            changes[name] = with_values(value, values)
        elif isinstance(value, Real):
            changes[name] = next(values)
    return replaced(potential, changes) if changes else potential
