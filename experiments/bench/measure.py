"""Clocks and a memory meter."""

import multiprocessing
import os
import tempfile
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from smd import SMD
from smd.experiments.bench.workloads import MODELS, random_tensors
from smd.potentials import Potential

_TURN_SECONDS = 0.05


def seconds(step: Callable[[], object], device: torch.device) -> float:
    """Return the wall-clock time of one call, from an idle device until the device has finished."""
    wait = torch.get_device_module(device).synchronize
    wait(device)
    start = time.perf_counter()
    step()
    wait(device)
    return time.perf_counter() - start


def turn(step: Callable[[], object], before: Callable[[], None], device: torch.device) -> float:
    """Return the median time of as many steps as fill a short turn. `before` runs off the clock."""
    times: list[float] = []
    end = time.perf_counter() + _TURN_SECONDS
    while not times or time.perf_counter() < end:
        before()
        times.append(seconds(step, device))
    return median(times)


class PeakMemory(TorchDispatchMode):
    """Finds the most bytes that tensors made inside the context hold at once. Kernels allocate nothing."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak = self._held = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and not any(value.alias_info for value in func._schema.returns):
            storage = result.untyped_storage()
            self._add(storage.nbytes())
            weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self._held += size
        self.peak = max(self.peak, self._held)


def first_steps(model: str, potential: Potential, device: torch.device) -> tuple[float, float]:
    """Return the first step's seconds in a new process with empty caches, and in the process after it."""
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        cold, warm = (pool.submit(_first_step, model, potential, device, cache).result() for _ in range(2))
    return cold, warm


def _first_step(model: str, potential: Potential, device: torch.device, cache: str) -> float:
    os.environ.update(SMD_CACHE_DIR=cache, TRITON_CACHE_DIR=cache)
    params = random_tensors(MODELS[model](), 0.05, device)
    for param in params:
        param.grad = torch.randn_like(param)
    return seconds(SMD(params, momentum=0.9, potential=potential, fused=True).step, device)
