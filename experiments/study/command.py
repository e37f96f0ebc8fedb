"""Work through a plan's rows in order, and compare what has ended."""

import multiprocessing
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from tqdm import tqdm

from smd.experiments.checks import as_list, require_counts, require_number
from smd.experiments.compare.command import publish
from smd.experiments.compare.rows import validation_score
from smd.experiments.report import Report
from smd.experiments.runs import INCIDENTAL, Run, is_under, read
from smd.experiments.study import worker
from smd.experiments.study.rows import Row, Values, parse_row, tune
from smd.experiments.train.sweep import digest, file_name

_TUNING_SEED = 0


class _Unfinished(Exception):
    """A run of a row has not ended. If it failed, this has the message."""


def run(config: DictConfig, report: Report) -> None:
    """Run `smd-study`."""
    require_counts(config, "workers")
    seeds = as_list(config, "seeds")
    if not all(type(seed) is int and seed > _TUNING_SEED for seed in seeds):
        raise ValueError(f"seeds must be whole numbers from 1 up, as 0 is for tuning, got {seeds}.")
    extra = str(config.train)
    if config.minutes is not None:
        require_number(config, "minutes", 0)
        extra += f" minutes={config.minutes}"
    rows = [parse_row(config.plan.shared, str(line), extra) for line in as_list(config.plan, "rows")]
    report.save("running")

    sources = HydraConfig.get().runtime.config_sources
    user_dirs = [f"file://{source.path}" for source in sources if source.provider == "command-line"]
    site = worker.Site(report.folder.absolute(), time.time(), user_dirs)
    threads, spawn = max(1, torch.get_num_threads() // config.workers), multiprocessing.get_context("spawn")
    with (
        tqdm(desc=f"0 of {len(rows)} rows", unit=" runs") as bar,
        ThreadPoolExecutor(config.workers) as searches,
        ProcessPoolExecutor(config.workers, spawn, partial(worker.start, threads)) as trainers,
    ):
        study = _Study(site, trainers, bar)
        outcomes = [searches.submit(study.complete, row, seeds) for row in rows]
        try:
            for done, _ in enumerate(as_completed(outcomes), start=1):
                bar.set_description(f"{done} of {len(rows)} rows")
        finally:
            for pool in (searches, trainers):
                pool.shutdown(wait=False, cancel_futures=True)

    causes = {
        row.name: error for row, outcome in zip(rows, outcomes, strict=True) if (error := outcome.exception())
    }
    if study.runs:
        tuned = {"optimizer", *(key.lstrip("+") for row in rows for key in row.grids)}
        runs = sorted(study.runs, key=lambda run: run.folder)
        publish(runs, sorted(tuned), None, report, complete=not causes)
    if failures := [f"{name}: {error}" for name, error in causes.items() if str(error)]:
        title = f"{len(failures)} of the rows failed. The same command tries them again."
        raise ValueError("\n".join([title, *failures]))
    if causes:
        print(f"{len(causes)} of {len(rows)} rows are not done. Run the same command again to go on.")


class _Study:
    """Hands runs to the workers, and gathers their results."""

    def __init__(self, site: worker.Site, trainers: Executor, bar: "tqdm[Any]") -> None:
        self._site, self._trainers, self._bar = site, trainers, bar
        self.runs: list[Run] = []

    def complete(self, row: Row, seeds: list[int]) -> None:
        """Tune a row, and run the seeds of its best settings."""

        def score(settings: list[Values]) -> list[float]:
            ended = self._train(row, [setting | {"seed": str(_TUNING_SEED)} for setting in settings])
            if not all("validation" in run.results["images"] for run in ended):
                raise _Unfinished(
                    "Settings are tuned on the validation split, so validation must be above 0."
                )
            return list(map(validation_score, ended))

        best = tune(row.grids, score)
        self._train(row, [best | {"seed": str(seed)} for seed in seeds])

    def _train(self, row: Row, settings: list[Values]) -> list[Run]:
        decisive = sorted(item for item in row.fixed.items() if not is_under(item[0], INCIDENTAL))
        home, jobs = self._site.folder / f"{file_name(row.name)},{digest(decisive)}", []
        for setting in settings:
            folder = home / file_name(
                ",".join(f"{key.removeprefix('optimizer.')}={setting[key]}" for key in setting)
            )
            overrides = [f"{key}={value}" for key, value in (row.fixed | setting).items()]
            jobs.append((folder, self._trainers.submit(worker.train, self._site, folder, overrides)))
        errors = [message for _, job in jobs if (message := job.result())]
        found = [] if errors else [run for folder, _ in jobs if (run := read(folder))]
        self.runs += found
        self._bar.update(ended := sum(run.ended for run in found))
        if ended < len(jobs):
            raise _Unfinished(*errors[:1])
        return found
