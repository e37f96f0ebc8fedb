"""What the sweeps of all commands share: they outlive a failed job, and their workers spread over the GPUs.

Jobs may run in other processes or on other machines, so they talk through files in the sweep's folder.
"""

import os
import re
import socket
import uuid
from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

_CACHE_KEY = "smd.failures"
_started: list[Path] = []  # for the sweep that this process runs, the stem of its files of failures


class SweepCallback(Callback):
    """Checks a sweep's folder, and tells the jobs where to leave their errors.

    Hydra hands OmegaConf's cache on to every job, whatever the launcher.
    """

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Stop if the sweeper would replace another program's file, and else fill the cache."""
        folder, command = Path(config.hydra.sweep.dir), config.hydra.job.name
        if foreign := _foreign_file(folder, command):
            # Hydra turns a callback's other exceptions into warnings.
            raise SystemExit(f"{command}: {foreign} is not from {command}. Choose another hydra.sweep.dir.")
        # Under torchrun, the other processes would wait for ever for one that has gone on to the next job.
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            _started.append(folder.absolute() / f".smd-failed-{uuid.uuid4().hex}")
            OmegaConf.get_cache(config)[_CACHE_KEY] = {"stem": str(_started[-1])}


def _foreign_file(folder: Path, command: str) -> Path | None:
    """Return the file of Hydra's basic or Optuna sweeper, if a sweep of another program wrote it."""
    if (path := folder / "multirun.yaml").is_file():
        text = path.read_text("utf-8", "replace")  # empty while another sweep is writing it
        if text and not re.search(rf"^ +name: {re.escape(command)}$", text, re.MULTILINE):
            return path
    path = folder / "optimization_results.yaml"
    return path if path.exists() and not any(folder.glob(f"*/{command}.log")) else None


def outlives_failures(config: DictConfig) -> bool:
    """Return whether this job is part of a sweep that goes on if the job fails."""
    return bool(OmegaConf.get_cache(config).get(_CACHE_KEY))


def leave_failure(config: DictConfig, message: str) -> None:
    """Leave this job's error for the end of its sweep."""
    hydra, stem = HydraConfig.get(), OmegaConf.get_cache(config)[_CACHE_KEY]["stem"]
    Path(f"{stem}-{hydra.job.num:06}").write_text(
        f"{Path(hydra.runtime.output_dir).name}\n{message}", "utf-8"
    )


def collect_failures() -> str:
    """Return a summary of the failed jobs of this process's sweep, or "" for none, and delete their files."""
    if not _started:
        return ""
    stem, jobs = _started.pop(), defaultdict(list)
    for path in sorted(stem.parent.glob(f"{stem.name}-*")):
        job, _, message = path.read_text("utf-8").partition("\n")
        jobs[message].append(job)
        path.unlink()
    lines = [
        f"{first}{f' and {len(others)} more' * bool(others)}: {message}"
        for message, (first, *others) in jobs.items()
    ]
    total = sum(map(len, jobs.values()))
    title = f"{total} of the jobs in {stem.parent} failed. The same command tries them again."
    return "\n".join([title, *lines]) if jobs else ""


def worker_number() -> int:
    """Return the lowest number that no other worker of this sweep holds on this machine, or 0 in no sweep."""
    if not HydraConfig.initialized() or (hydra := HydraConfig.get()).mode != RunMode.MULTIRUN:
        return 0
    return _hold_number(Path(hydra.runtime.cwd, hydra.sweep.dir))[0]


@cache  # which keeps the lock, and so a worker keeps its GPU from job to job
def _hold_number(folder: Path) -> tuple[int, BaseFileLock]:
    for number in count():
        lock = FileLock(folder / f".smd-worker-{socket.gethostname()}-{number}", blocking=False)
        with suppress(Timeout):
            lock.acquire()
            break
    return number, lock
