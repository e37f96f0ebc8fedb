"""Clocks and a memory meter."""

import multiprocessing
import os
import platform
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from statistics import median, median_low
from typing import Any

import torch
from torch import Tensor

from smd._torch import dispatch_mode
from smd.experiments.bench.workloads import CONTENDERS, random_weights
from smd.potentials import Potential

_TURN_SECONDS = 0.05


def seconds(step: Callable[[], object], device: torch.device) -> float:
    """Return the wall-clock time of one call, from an idle device until the device has finished."""
    _wait(device)
    start = time.perf_counter()
    step()
    _wait(device)
    return time.perf_counter() - start


def _wait(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def fused_option(device: torch.device) -> bool | None:
    """Return SMD's `fused`: required where we have kernels, so that a fallback is never timed as one."""
    return True if device.type in ("cpu", "cuda") else None


def turn(step: Callable[[], object], before: Callable[[], None], device: torch.device) -> float:
    """Return a step's median time over a short turn. `before` runs ahead of each step, and is not timed."""
    times: list[float] = []
    end = time.perf_counter() + _TURN_SECONDS
    while not times or time.perf_counter() < end:
        before()
        times.append(seconds(step, device))
    return median(times)


def time_in_turns(
    steps: Mapping[str, Callable[[], object]], before: Callable[[], None], device: torch.device, rounds: int
) -> dict[str, float]:
    """Return each contender's median time over its turns. One whose step outlasts a turn gets two."""
    turns: dict[str, list[float]] = {who: [] for who in steps}
    for _, (who, step) in product(range(rounds), steps.items()):
        if len(turns[who]) < 2 or min(turns[who]) < _TURN_SECONDS:
            turns[who].append(turn(step, before, device))
    return {who: median_low(times) for who, times in turns.items()}


class PeakMemory(dispatch_mode()):  # type: ignore[misc]
    """Finds the most bytes that tensors made inside the context hold at once. Kernels allocate nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = self._held = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        dense = isinstance(result, Tensor) and not result.is_sparse
        if dense and not any(result.untyped_storage() is x.untyped_storage() for x in _dense(args, kwargs)):
            storage = result.untyped_storage()
            self._add(storage.nbytes())
            weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self._held += size
        self.peak = max(self.peak, self._held)


def _dense(args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Iterator[Tensor]:
    return (x for x in (*args, *(kwargs or {}).values()) if isinstance(x, Tensor) and not x.is_sparse)


def first_steps(baseline: str, model: str, potential: Potential, device: torch.device) -> tuple[float, float]:
    """Return the first step's seconds in a new process with empty caches, and in the process after it."""
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        cold, warm = (
            pool.submit(_first_step, baseline, model, potential, device, cache).result() for _ in range(2)
        )
    return cold, warm


def _first_step(baseline: str, model: str, potential: Potential, device: torch.device, cache: str) -> float:
    os.environ.update(SMD_CACHE_DIR=cache, TRITON_CACHE_DIR=cache)
    params = random_weights(model, potential, device)
    for param in params:
        param.grad = torch.randn_like(param)
    contenders = CONTENDERS[baseline]
    optimizer = contenders.ours(
        params, **contenders.options(0.9), potential=potential, fused=fused_option(device)
    )
    return seconds(optimizer.step, device)


def describe(device: torch.device) -> str:
    """Return the hardware and the version of torch."""
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    elif device.type != "cpu":
        hardware = f"{device.type.upper()} on {platform.machine()}, SMD unfused"
    else:
        vectors = torch.backends.cpu.get_cpu_capability()
        hardware = f"{platform.machine()} CPU, {vectors}, {torch.get_num_threads()} threads"
    return f"{hardware}, torch {torch.__version__}"
