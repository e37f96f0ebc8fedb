"""What each of two processes runs for test_distributed.py: `python -m tests.smd.ranks RANK FOLDER`."""

import sys
from datetime import timedelta
from itertools import product
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint import state_dict as sharded
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, distribute_tensor

from smd import SMD, group_parameters, total_potential
from smd.potentials import Lp, Quantized, Sparse, Weighted
from tests.cases import FAMILIES

STEPS, STOP = 20, 7  # the first 16 steps are measured ahead
CASES = {
    "recomputed": ("SMD", {"potential": Lp(3)}),
    "stored": ("SMD", {"potential": Lp(1.2)}),
    "adamw": ("MirrorAdamW", {"potential": Lp(3)}),
    "anchored": ("MirrorAdamW", {"potential": Lp(1.5), "anchored": True}),
    "sparse": ("SMD", {"potential": Sparse(0.6, 16)}),
    "blocks": ("MirrorAdamW", {"potential": Sparse(0.5, 16, block=2)}),
    "channels": ("SMD", {"potential": Sparse(0.5, 16, by="channel")}),
    "grid": ("SMD", {"potential": Quantized(2, 16)}),
    "rows": ("MirrorAdamW", {"potential": Quantized(4, 16, by="channel")}),
}


def optimizer_for(model, case, fused, wrap=lambda params, kind, **options: kind(params, **options)):
    family, options = FAMILIES[CASES[case][0]], CASES[case][1]
    params = group_parameters(model, exclude="2") if case == "blocks" else list(model.parameters())
    return wrap(
        params,
        family.ours,
        **family.options(lr=0.05, momentum=0.9, weight_decay=0.01, fused=fused),
        **options,
    )


def network(case, seed=0):
    """Its rows split unevenly, the last layer leaves a rank no row, and the halves differ in size."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 7), nn.Tanh(), nn.Linear(7, 6), nn.Tanh(), nn.Linear(6, 1, bias=False))
    model[0].weight.data[:4] *= 3
    model[0].bias.data[:4] = 0.5  # constant on the first rank alone
    nn.init.zeros_(model[2].bias)
    if case == "channels":
        group_parameters(model, example_input=torch.ones(1, 4))  # before any sharding
    return model.double()


def train(model, optimizer, steps, rank=0, ranks=1):
    for step in steps:
        x = torch.randn(8, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(step))
        x = x.chunk(ranks)[rank]
        optimizer.zero_grad()
        (model(x) - x[:, :1].sin()).square().mean().backward()
        optimizer.step()


def report(model, optimizer):
    """Return what the logging functions say."""
    progress = optimizer.progress()
    return list(progress[0]) if progress else total_potential(model, optimizer)


def ddp(rank, folder, case, fused):
    model = network(case)
    wrapped = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    train(wrapped, optimizer_for(model, case, fused), range(STEPS), rank, 2)
    return {"whole": model.state_dict()}


def zero(rank, folder, case, fused):
    def build(seed):
        model = network(case, seed=seed)
        optimizer = optimizer_for(model, case, fused, ZeroRedundancyOptimizer)
        return nn.parallel.DistributedDataParallel(model), optimizer

    model, optimizer = build(0)
    train(model, optimizer, range(STOP), rank, 2)
    optimizer.consolidate_state_dict()
    if rank == 0:
        torch.save([model.state_dict(), optimizer.state_dict()], folder / "zero.pt")
    train(model, optimizer, range(STOP, STEPS), rank, 2)

    twin, resumed = build(1)
    dist.barrier()
    for part, saved in zip((twin, resumed), torch.load(folder / "zero.pt", weights_only=True), strict=True):
        part.load_state_dict(saved)
    train(twin, resumed, range(STOP, STEPS), rank, 2)
    return {"whole": model.module.state_dict(), "resumed": twin.module.state_dict()}


def load(model, optimizer, folder):
    saved = dict(zip(("model", "optimizer"), sharded.get_state_dict(model, optimizer), strict=True))
    dcp.load(saved, checkpoint_id=folder)
    sharded.set_state_dict(
        model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
    )


def fsdp(rank, folder, case, fused):
    def build(seed):
        model, mesh = network(case, seed=seed), init_device_mesh("cpu", (2,))
        for module in (model[0], model):
            fully_shard(module, mesh=mesh)
        return model, optimizer_for(model, case, fused)

    def gathered(model):
        return {name: tensor.full_tensor() for name, tensor in model.state_dict().items()}

    model, optimizer = build(0)
    train(model, optimizer, range(STOP), rank, 2)
    weights, state = sharded.get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": state}, checkpoint_id=folder)
    train(model, optimizer, range(STOP, STEPS), rank, 2)

    twin, resumed = build(1)
    load(twin, resumed, folder)
    train(twin, resumed, range(STOP, STEPS), rank, 2)
    return {"whole": gathered(model), "resumed": gathered(twin), "report": report(model, optimizer)}


def partial_sums(rank, folder, case, fused):
    """Under tensor parallelism a replicated weight's gradient can be a sum that is still to be taken."""
    mesh, start = init_device_mesh("cpu", (2,)), torch.linspace(-1, 2, 5)
    param, whole = nn.Parameter(distribute_tensor(start.clone(), mesh, [Replicate()])), start.clone()
    param.grad, whole.grad = DTensor.from_local((1 + rank) * start, mesh, [Partial()]), 3 * start
    for own in (param, whole):
        SMD([own], lr=0.05, potential=Lp(3), fused=fused).step()
    try:
        SMD([param], potential=Weighted(Lp(2), torch.ones(5)))
    except ValueError as error:
        return {"sharded": param.detach().full_tensor(), "whole": whole, "refusal": str(error)}


STACKS = [ddp, zero, fsdp, partial_sums]


def main(rank, folder):
    torch.set_num_threads(1)
    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", store, timedelta(seconds=120), world_size=2, rank=rank)
    results = {}
    for stack, case, fused in product(STACKS, CASES, (True, False)):
        own = folder / f"{stack.__name__}-{case}-{fused}"
        own.mkdir(exist_ok=True)
        results[own.name] = stack(rank, own, case, fused)
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
