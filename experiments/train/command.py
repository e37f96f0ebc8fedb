"""The entry point of a run: skip it if it has ended, and else start or resume it."""

import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from smd.experiments.compare.rows import validation_score
from smd.experiments.report import Report, plain
from smd.experiments.runs import Run, differences, read, settings
from smd.experiments.train import options, ranks, sweep
from smd.experiments.train.checkpoint import CHECKPOINT, COMPRESSED, MODEL
from smd.experiments.train.code import checksums
from smd.experiments.train.loading import load_data
from smd.experiments.train.run import Job, train


def run(config: DictConfig, report: Report) -> float | None:
    """Run `smd-train`, and return the validation accuracy once the run has ended. A diverged run scores 0."""
    facts, folder = sweep.facts(config), report.folder
    if (here := HydraConfig.get().runtime.cwd) not in sys.path:
        sys.path.append(here)  # for the user's own modules
    config = options.completed(config)
    options.check(config, facts["swept"])
    device = ranks.device(config.device)
    deadline = None if config.minutes is None else facts["began"] + 60 * config.minutes

    with ExitStack() as stack:
        if not ranks.from_first(ranks.rank() == 0 and _lock(folder, stack)):
            if facts["name"]:
                _say(f"Skipped {folder.name}, which another process is running.")
                return None
            raise ValueError(f"Another process is running in {folder}.")
        report.config = plain(config)
        report.require_free(CHECKPOINT, MODEL, COMPRESSED)
        earlier, wanted = ranks.from_first(_earlier_run(folder)), settings(report.config)
        if earlier and (changed := differences(earlier.settings, wanted)):
            raise ValueError(f"{folder} holds a run with another {changed[0]}. Choose a new hydra.run.dir.")
        late = ranks.from_first(deadline is not None and time.time() > deadline)
        if facts["name"] and late and not (earlier and earlier.ended):
            _say(f"Out of time for {folder.name}. Run the sweep again to go on.")
            return None
        code, data = checksums(wanted, facts["began"]), load_data(config.data, facts["began"])
        if earlier and (change := _change_since(earlier, code, data.checksum)):
            option = "hydra.sweep.dir" if facts["name"] else "hydra.run.dir"
            raise ValueError(f"The {change} changed since the run in {folder}. Choose a new {option}.")
        if earlier and earlier.ended:
            _say(f"Skipped {folder}, which has the status {earlier.status}.")
            return _score(earlier)
        again = "Run the sweep again" if facts["name"] else f"Add hydra.run.dir='\"{folder}\"'"
        job = Job(config, data, device, code, deadline, earlier, facts["mixed"])
        try:
            if train(job, report):
                return ranks.from_first(_score(read(folder)) if ranks.rank() == 0 else None)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"{again} to go on.") from None
    _say(f"Out of time. {again} to go on.")
    return None


def _earlier_run(folder: Path) -> Run | None:
    """Return the folder's run, unless it failed before a checkpoint, and so may restart with any options."""
    found = read(folder)
    if (
        found
        and found.status == "failed"
        and not (found.results["history"] or (folder / CHECKPOINT).exists())
    ):
        return None
    return found


def _score(ended: Run | None) -> float | None:
    if ended is None or "validation_accuracy" not in ended.results:
        return None
    return validation_score(ended)


def _change_since(earlier: Run, code: dict[str, str], data_checksum: str) -> str | None:
    """Return what has changed under the same options, as the subject of a message."""
    # A run that stopped in its first epoch has nothing to lose, and the edit may be the fix.
    if earlier.results["history"] and (edited := differences(earlier.results.get("code", code), code)):
        return f"{edited[0].partition('.')[0]}'s code or file has"
    return "data have" if earlier.results["data_checksum"] != data_checksum else None


def _lock(folder: Path, stack: ExitStack) -> bool:
    with suppress(Timeout):
        stack.enter_context(FileLock(folder / ".smd-lock", blocking=False))
        return True
    return False


def _say(text: str) -> None:
    if ranks.rank() == 0:
        print(text)
