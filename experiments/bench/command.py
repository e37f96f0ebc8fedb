"""Time SMD, fused SGD and the per-tensor loop in turns, and report the ratios."""

import platform
from collections.abc import Callable
from dataclasses import asdict
from itertools import product
from statistics import median
from typing import Any

import torch
from hydra.utils import instantiate
from omegaconf import DictConfig
from tqdm import tqdm

from smd import SMD
from smd.experiments.bench.measure import PeakMemory, first_steps, turn
from smd.experiments.bench.results import MEMORY_HEADER, TIME_HEADER, Case, plot
from smd.experiments.bench.workloads import MODELS, PerTensorLoop, random_tensors
from smd.experiments.command import as_list, choose_device, choose_potential, command, require_counts
from smd.experiments.report import Report
from smd.potentials import Potential

_LR = 0.1
_WARM_UP_STEPS = 3


@command("bench")
def main(config: DictConfig, report: Report) -> None:
    """Run `smd-bench`."""
    require_counts(config, "rounds")
    device, models = choose_device(config.device), as_list(config, "models")
    if unknown := [model for model in models if model not in MODELS]:
        raise ValueError(f"There is no model {unknown[0]!r}. Choose from {', '.join(MODELS)}.")
    problem = instantiate(config.problem)
    potentials = dict(choose_potential(entry, problem) for entry in as_list(config, "potentials"))
    torch.manual_seed(0)

    grid = list(product(models, map(float, as_list(config, "momentums")), potentials))
    cases = [
        _run(model, momentum, name, potentials[name], device, config.rounds)
        for model, momentum, name in tqdm(grid, unit="case", desc="steps")
    ]
    first = {
        name: first_steps(models[0], potential, device)
        for name, potential in tqdm(potentials.items() if config.first_step else [], desc="first steps")
    }

    machine = _describe(device)
    print(f"\n{machine}")
    report.table("time", TIME_HEADER, [case.time_row() for case in cases])
    report.table("memory", MEMORY_HEADER, [case.memory_row() for case in cases])
    if first:
        rows = [[name, f"{cold:.2f}", f"{warm:.2f}"] for name, (cold, warm) in first.items()]
        report.table("first_step", ("potential", f"first step on {models[0]}, s", "from the cache, s"), rows)
    for case in cases:
        report.events.add_scalar(f"time_over_sgd/{case.model}/{case.label}", case.ratio("smd", "sgd"), 0)
    report.figure("speed", plot(cases, machine))
    report.finish(
        "finished",
        machine=machine,
        cases=[asdict(case) for case in cases],
        first_step={name: {"cold": cold, "cached": warm} for name, (cold, warm) in first.items()},
    )


def _run(
    model: str, momentum: float, name: str, potential: Potential, device: torch.device, rounds: int
) -> Case:
    shapes = MODELS[model]()
    start, grads = random_tensors(shapes, 0.05, device), random_tensors(shapes, 1e-3, device)
    params = {"smd": start, "sgd": [x.clone() for x in start], "loop": [x.clone() for x in start]}
    optimizers: dict[str, Any] = {
        "smd": SMD(params["smd"], _LR, momentum, potential=potential, fused=True),
        "sgd": torch.optim.SGD(params["sgd"], _LR, momentum, fused=True),
        "loop": PerTensorLoop(params["loop"], _LR, momentum, potential),
    }

    def hand_out_grads(reallocate: bool) -> None:
        for index, grad in enumerate(grads):
            # The copy is made while the old gradient lives, so its address is new.
            grads[index] = grad.clone() if reallocate else grad
            for own in params.values():
                own[index].grad = grads[index]

    hand_out_grads(reallocate=False)
    count = sum(map(torch.numel, start))
    state, temporary = {}, {}
    for who, optimizer in optimizers.items():
        for _ in range(_WARM_UP_STEPS):
            optimizer.step()
        with PeakMemory() as meter:
            optimizer.step()
        held = [x for own in optimizer.state.values() for x in own.values() if isinstance(x, torch.Tensor)]
        state[who], temporary[who] = sum(x.nbytes for x in held) / count, meter.peak / count

    def race(before: Callable[[], None]) -> dict[str, float]:
        turns = [
            {who: turn(opt.step, before, device) for who, opt in optimizers.items()} for _ in range(rounds)
        ]
        return {who: median(times[who] for times in turns) for who in optimizers}

    stored = any("dual" in own for own in optimizers["smd"].state.values())
    in_place, reallocated = race(lambda: None), race(lambda: hand_out_grads(reallocate=True))
    return Case(model, count, name, momentum, stored, in_place, reallocated, state, temporary)


def _describe(device: torch.device) -> str:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        vectors = torch.backends.cpu.get_cpu_capability()
        hardware = f"{platform.machine()} CPU, {vectors}, {torch.get_num_threads()} threads"
    return f"{hardware}, torch {torch.__version__}, float32"
