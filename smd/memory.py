"""Refusing work that cannot fit in memory, before the system would stop the process without a word."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

_SMALL = 2**26  # bytes, for which looking would take longer than the work


def require_memory(purpose: str, size: float, device: torch.device | str = "cpu") -> None:
    """Raise a MemoryError if a device has no room for this many more bytes."""
    if size > _SMALL and size > (free := free_memory(torch.device(device))):
        raise MemoryError(
            f"{purpose} needs at least {size / 2**30:,.1f} GiB of {device} memory, "
            f"but {max(free, 0) / 2**30:,.1f} GiB is free."
        )


def free_memory(device: torch.device) -> float:
    """Return the bytes that this process may still take, or infinity for a device that does not say."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return min(_host_limits()) if device.type == "cpu" else torch.inf


def _host_limits() -> Iterator[float]:
    import psutil

    process = psutil.Process()
    usage, system = process.memory_info(), psutil.virtual_memory()
    if sys.platform != "linux":  # the others compress or swap, so little counts as available
        yield system.total - usage.rss
        return
    yield system.available + psutil.swap_memory().free
    for kind, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit - used
    yield from (limit - (usage.rss - usage.shared) for limit in _group_limits())


def _group_limits(listing: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> Iterator[int]:
    """Yield the limits that a container or Slurm has set, under either version of control groups."""
    with suppress(OSError):
        for _, controller, place in (line.split(":", 2) for line in Path(listing).read_text().splitlines()):
            name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
            for folder in (Path(place), *Path(place).parents) if name else ():
                with suppress(OSError, ValueError):  # no limit reads as "max"
                    yield int(Path(f"{root}/{controller}{folder}/{name}").read_text())
