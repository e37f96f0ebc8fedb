"""One pass in plain torch operations, which is the kernels' reference and their fallback."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from smd._codegen.program import Program
from smd._engine.layout import piece_size, pieces
from smd._engine.scalars import scatter_rows
from smd._engine.update import Update

Tensors = dict[str, Tensor]  # a program's tensors for one parameter, with "grad" last


def run_pass(
    update: Update,
    program: Program,
    members: Sequence[Tensors],
    scalars: Sequence[Tensor],
    given: dict[str, Any],
) -> None:
    """Run a pass on some parameters, with the vector of scalars of each if there are any."""
    if update.by_row:
        for tensors, rows in zip(members, scalars, strict=True):
            _run_by_row(program, tensors, rows, given)
        return
    # The scalars of all members are taken together, as a table with a row for each.
    table = torch.stack(list(scalars)) if scalars else None
    columns = {} if table is None else dict(zip(program.scalars, table.unbind(1), strict=True))
    derived = program.per_tensor(given | columns)
    entries = {name: column.unbind() for name, column in (columns | derived).items()}
    totals = [
        _run_on(update, program, tensors, given | {name: x[row] for name, x in entries.items()})
        for row, tensors in enumerate(members)
    ]
    if table is not None:
        derived |= {name: torch.stack([total[name] for total in totals]) for name in program.reductions}
        scatter_rows(_new_scalars(program, table, derived), scalars)


def _new_scalars(program: Program, table: Tensor, derived: Mapping[str, Tensor]) -> Tensor:
    columns = dict(zip(program.scalars, table.unbind(1), strict=True))
    new = torch.stack([derived.get(name, column).flatten() for name, column in columns.items()], dim=1)
    return torch.where(columns[program.gate][:, None] > 0, new, table) if program.gate else new


def _run_on(update: Update, program: Program, tensors: Tensors, inputs: dict[str, Any]) -> Tensors:
    """Run a pass on one tensor, and return its reductions."""
    if update.on_rows and tensors["grad"].is_sparse and program is update.passes[-1]:
        grad = tensors.pop("grad").coalesce()
        rows = tuple(grad.indices())
        picked = {key: tensor[rows] for key, tensor in tensors.items()}
        results = update.on_rows(inputs | picked | {"grad": grad.values()})
        for key in tensors.keys() & results.keys():
            tensors[key][rows] = results[key]
        return _reduce(program, results)
    parts = [_reduce(program, _apply(program, views, inputs)) for views in _pieces(update, tensors)]
    if len(parts) == 1:
        return parts[0]
    return _reduce(program, {x: torch.stack([part[x] for part in parts]) for x in program.reductions})


def _run_by_row(program: Program, tensors: Tensors, table: Tensor, given: dict[str, Any]) -> None:
    weight, tensors = tensors["weight"], tensors | {"grad": tensors["grad"].to_dense()}
    count, along_rows = max(1, piece_size(weight) // weight[0].numel()), [-1] + [1] * (weight.ndim - 1)
    for rows in (slice(start, start + count) for start in range(0, len(weight), count)):
        columns = (column.view(along_rows) for column in table[rows].unbind(1))
        inputs = given | dict(zip(program.scalars, columns, strict=True))
        derived = program.per_tensor(inputs)
        results = _apply(program, {key: tensor[rows] for key, tensor in tensors.items()}, inputs | derived)
        totals = _reduce(program, results, dims=tuple(range(1, weight.ndim)))
        table[rows] = _new_scalars(program, table[rows], derived | totals)


def _apply(program: Program, views: Tensors, inputs: dict[str, Any]) -> Tensors:
    results = program.per_element(inputs | views)
    for key in views.keys() & results.keys():
        views[key].copy_(results[key])
    return results


def _pieces(update: Update, tensors: Tensors) -> Iterator[Tensors]:
    if not update.uniform:
        return iter([tensors | {"grad": tensors["grad"].to_dense()}])
    views = [update.blocks.last(x.to_dense()) if update.blocks else x for x in tensors.values()]
    return (dict(zip(tensors, x, strict=True)) for x in pieces(*views, whole_last=bool(update.blocks)))


def _reduce(program: Program, terms: Tensors, dims: tuple[int, ...] = ()) -> Tensors:
    return {
        name: terms[name].amax(dims)
        if how == "max" and terms[name].numel()
        else terms[name].sum(dims or None)
        for name, how in program.reductions.items()
    }
