"""Passes that share sums over all of a group's tensors, and are repeated until they settle."""

from collections.abc import Callable, Sequence

import torch

from smd._engine.batch import Batch, Coefficients
from smd._engine.graphs import capturing
from smd._engine.guards import Operands
from smd._engine.scalars import scatter_rows


@torch.no_grad()
def run_search(
    batches: Sequence[Batch], operands: Operands, coefficients: Callable[[bool], Coefficients]
) -> None:
    """Run the rounds of the `Search` that these batches share.

    Where a shut gate makes a round nearly free, all rounds are launched, so that nothing waits for the GPU.
    """
    update = batches[0].update
    assert update.search is not None
    first, renew, again = range(len(update.passes))[-3:]
    gate = update.passes[again].scalars.index(str(update.passes[again].gate))
    looks = not capturing() and not all(batch.runs_ahead for batch in batches)
    vectors = [rows for batch in batches if (rows := batch.scalars_in_use(operands))]
    for turn in range(update.search.rounds if vectors else 0):
        if turn and looks and (vectors[0][0].is_meta or not vectors[0][0][gate]):
            break
        for batch in batches if turn else ():
            batch.run_pass(renew, operands, coefficients(batch.first))
        tables = [torch.stack(rows) for rows in vectors]
        totals, *others = (update.search.terms(table).sum(dim=0) for table in tables)
        for other in others:
            totals = totals + other.to(totals)
        for table, rows in zip(tables, vectors, strict=True):
            table[:, update.search.totals] = totals
            scatter_rows(table, rows)
        for batch in batches:
            # Whoever has looked needs no gate, behind which ranks would not combine their last scalars.
            batch.run_pass(again if turn and not looks else first, operands, coefficients(batch.first))
