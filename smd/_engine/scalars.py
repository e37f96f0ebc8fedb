"""The short vectors that tensors keep between steps, taken together as one table."""

from collections.abc import Sequence

import torch
from torch import Tensor

from smd._codegen.program import Program
from smd._engine.shards import Sharding


def scatter_rows(table: Tensor, rows: Sequence[Tensor]) -> None:
    """Copy each row of a table into a tensor of its own, in one operation."""
    torch.split_with_sizes_copy(table.flatten(), [table.shape[1]] * len(rows), out=list(rows))


@torch.no_grad()
def combine_across_ranks(
    rows: Sequence[Tensor], counted: Sequence[bool], program: Program, sharding: Sharding
) -> None:
    """Turn the scalars that a pass left for each rank's shards into those of the whole tensors.

    Args:
        rows: This rank's scalars.
        counted: For each row, whether this rank's shard has elements, so that the pass reached it.
        program: The pass.
        sharding: How the tensors are cut.
    """
    mesh, dimensions = sharding
    table = torch.stack(list(rows))
    took_part, summed = (
        torch.tensor(flags, device="cpu").to(table.device, non_blocking=True)
        for flags in (counted, [program.reductions.get(name) == "sum" for name in program.scalars])
    )
    # An offloaded shard lies on the CPU, where its process group may not be able to gather it.
    gathered = torch.where(took_part[:, None], table, torch.where(summed, 0, -torch.inf)).to(mesh.device_type)
    for dimension in dimensions:
        parts = [torch.empty_like(gathered) for _ in range(mesh.size(dimension))]
        torch.distributed.all_gather(parts, gathered, group=mesh.get_group(dimension))
        gathered = torch.stack(parts)
        gathered = torch.where(summed.to(gathered.device), gathered.sum(dim=0), gathered.amax(dim=0))
    whole = gathered.to(table.device)
    reached = whole > -torch.inf
    if program.gate:
        reached &= whole[:, program.scalars.index(program.gate), None] > 0
    scatter_rows(torch.where(reached, whole, table), rows)
