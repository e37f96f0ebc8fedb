"""Time one of our optimizers, its fused counterpart in torch and the per-tensor loop in turns."""

import math
from collections.abc import Collection
from dataclasses import asdict
from itertools import cycle, product
from typing import Any

import torch
from hydra.utils import instantiate
from omegaconf import DictConfig
from tqdm import tqdm

from smd.experiments.bench.measure import PeakMemory, describe, first_steps, fused_option, time_in_turns
from smd.experiments.bench.results import Case, headers, plot
from smd.experiments.bench.workloads import (
    CONTENDERS,
    DTYPES,
    MODELS,
    POTENTIALS,
    random_tensors,
    random_weights,
)
from smd.experiments.checks import as_list, as_numbers, choose_device, choose_potential, require_flags
from smd.experiments.report import Report
from smd.memory import require_memory
from smd.potentials import Potential

_WARM_UP_STEPS = 9  # twice, which takes the automatic scale past the steps that it measures ahead


def run(config: DictConfig, report: Report, baseline: str = "sgd") -> None:
    """Run the suite beside SGD, or beside AdamW at its usual β₁."""
    require_flags(config, "first_step", "anchored")
    device, problem = choose_device(config.device, float64=False), instantiate(config.problem)
    models, dtypes = _choices(config, "model", MODELS), _choices(config, "dtype", DTYPES)
    potentials = dict(choose_potential(entry, problem, POTENTIALS) for entry in as_list(config, "potentials"))
    for model, dtype in product(models, dtypes):
        # Three copies of the weights, two of the gradients, and the state.
        moments = 0 if baseline == "sgd" else 4 * DTYPES[dtype].itemsize + 8
        size = sum(map(math.prod, MODELS[model]())) * (5 * DTYPES[dtype].itemsize + 4 + moments)
        require_memory(f"The model {model}", size, device)
    torch.manual_seed(0)

    momentums = as_numbers(config, "momentums") if baseline == "sgd" else [0.9]
    grid = list(product(dtypes, models, momentums, potentials))
    cases = []
    for dtype, model, momentum, name in tqdm(grid, unit="case", desc="steps"):
        cases.append(_case(baseline, dtype, model, momentum, name, potentials[name], device, config))
        report.save("running", cases=[asdict(case) for case in cases])
    first = {
        name: first_steps(baseline, models[0], potential, device)
        for name, potential in tqdm(potentials.items() if config.first_step else [], desc="first steps")
    }

    machine = describe(device)
    print(f"\n{machine}")
    time_header, memory_header = headers(baseline)
    report.table("time", time_header, [case.time_row() for case in cases])
    report.table("memory", memory_header, [case.memory_row() for case in cases if case.model == models[0]])
    if first:
        rows = [[name, f"{cold:.2f}", f"{warm:.2f}"] for name, (cold, warm) in first.items()]
        report.table("first_step", ("potential", f"first step on {models[0]}, s", "from the cache, s"), rows)
    for case in cases:
        tag = f"time_over_{baseline}/{case.setting}/{case.label}"
        report.events.add_scalar(tag, case.ratio("smd", baseline), 0)
    report.figure("speed", plot(cases, machine))
    report.finish(
        "finished",
        machine=machine,
        cases=[asdict(case) for case in cases],
        first_step={name: {"cold": cold, "cached": warm} for name, (cold, warm) in first.items()},
    )


def _choices(config: DictConfig, kind: str, known: Collection[str]) -> list[str]:
    chosen = as_list(config, f"{kind}s")
    if unknown := [name for name in chosen if name not in known]:
        raise ValueError(f"There is no {kind} {unknown[0]!r}. Choose from {', '.join(known)}.")
    return chosen


def _case(
    baseline: str,
    dtype: str,
    model: str,
    momentum: float,
    name: str,
    potential: Potential,
    device: torch.device,
    config: DictConfig,
) -> Case:
    start = random_weights(model, potential, device, DTYPES[dtype])
    grads = random_tensors([tuple(x.shape) for x in start], 1e-3, device, DTYPES[dtype])
    params = {"smd": start, baseline: [x.clone() for x in start], "loop": [x.clone() for x in start]}
    ours, theirs, loop, lr, at_momentum = CONTENDERS[baseline]
    options = at_momentum(momentum)
    geometry = {"potential": potential, "anchored": config.anchored, "fused": fused_option(device)}
    optimizers: dict[str, Any] = {
        "smd": ours(params["smd"], lr, **options, **geometry),
        baseline: theirs(params[baseline], lr, **options, fused=True),
        "loop": loop(params["loop"], lr, momentum, potential),
    }

    # Two sets of gradients take turns, so that every address is new at each step.
    gradient_sets = cycle([grads, [grad.clone() for grad in grads]])

    def hand_out_grads() -> None:
        for grad, *twins in zip(next(gradient_sets), *params.values(), strict=True):
            for param in twins:
                param.grad = grad

    hand_out_grads()
    count = sum(map(torch.numel, start))
    state, temporary = {}, {}
    for who, optimizer in optimizers.items():
        warm_up = range(0 if who == "loop" else _WARM_UP_STEPS)
        for _ in warm_up:
            optimizer.step()
        with PeakMemory() as meter:
            optimizer.step()
        for _ in warm_up:  # SMD plans again after the meter, which changes how torch dispatches
            optimizer.step()
        held = [
            x for entries in optimizer.state.values() for x in entries.values() if isinstance(x, torch.Tensor)
        ]
        state[who], temporary[who] = sum(x.nbytes for x in held) / count, meter.peak / count

    steps = {who: optimizer.step for who, optimizer in optimizers.items()}
    stored = any("dual" in entries for entries in optimizers["smd"].state.values())
    in_place = time_in_turns(steps, lambda: None, device, config.rounds)
    del steps["loop"]  # it keeps no addresses, and takes most of the time
    reallocated = {**in_place, **time_in_turns(steps, hand_out_grads, device, config.rounds)}
    return Case(
        model, count, dtype, name, momentum, stored, in_place, reallocated, state, temporary, baseline
    )
