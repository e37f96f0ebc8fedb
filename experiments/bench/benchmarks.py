"""One case timed for us and for the rivals, and the report of several."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial

import torch
from matplotlib.figure import Figure

from smd.experiments.bench.measure import time_in_turns
from smd.experiments.report import Report

_HEADER = ("case", "p", "smd ms", "fastest rival", "its ms", "rival/smd", "answers differ by")


@dataclass(frozen=True)
class Benchmark:
    """Each contender's median `seconds` on one case, and its `answers`. Ours is "smd"."""

    case: str
    p: str
    seconds: dict[str, float]
    answers: dict[str, float]

    @property
    def rival(self) -> str:
        """The fastest of the others that found an answer."""
        others = (who for who in self.seconds if who != "smd")
        return min(others, key=lambda who: (math.isnan(self.answers[who]), self.seconds[who]))

    @property
    def ratio(self) -> float:
        """Its time over ours."""
        return self.seconds[self.rival] / self.seconds["smd"]

    def against(self, rival: str) -> "Benchmark":
        """Return the benchmark without the other rivals."""
        seconds, answers = (
            {who: figures[who] for who in ("smd", rival)} for figures in (self.seconds, self.answers)
        )
        return Benchmark(f"{self.case}, {rival}", self.p, seconds, answers)

    def row(self) -> list[str]:
        """Return the cells under the header."""
        ours, other = (f"{1e3 * self.seconds[who]:.1f}" for who in ("smd", self.rival))
        difference = abs(self.answers[self.rival] / self.answers["smd"] - 1)
        return [self.case, self.p, ours, self.rival, other, f"{self.ratio:.1f}", f"{difference:.0e}"]


def time_contenders(
    case: str, p: float | None, contenders: Mapping[str, Callable[[], float]], rounds: int
) -> Benchmark:
    """Time the contenders, each a function that returns its answer."""
    answers: dict[str, float] = {}

    def answer(who: str) -> None:
        answers[who] = contenders[who]()

    seconds = time_in_turns(
        {who: partial(answer, who) for who in contenders}, lambda: None, torch.device("cpu"), rounds
    )
    return Benchmark(case, "" if p is None else f"{p:g}", seconds, answers)


def finish(report: Report, benchmarks: list[Benchmark], machine: str) -> None:
    """Write the table, the figure and the results."""
    print(f"\n{machine}")
    report.table("time", _HEADER, [benchmark.row() for benchmark in benchmarks])
    figure = Figure(figsize=(7, 1.2 + 0.25 * len(benchmarks)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [benchmark.case + (benchmark.p and f", p = {benchmark.p}") for benchmark in benchmarks],
        [benchmark.ratio for benchmark in benchmarks],
    )
    axes.bar_label(bars, fmt="%.3g", padding=2, fontsize=8)
    axes.set(title=machine, xscale="log", xlabel="the fastest rival's time / ours")
    axes.set_xlim(
        min(1, *(benchmark.ratio / 2 for benchmark in benchmarks)),
        2 * max(benchmark.ratio for benchmark in benchmarks),
    )
    axes.invert_yaxis()
    axes.margins(y=0.02)
    report.figure("speed", figure)
    for benchmark in benchmarks:
        report.events.add_scalar(
            f"rival_over_smd/{benchmark.case}" + (benchmark.p and f"/p={benchmark.p}"), benchmark.ratio, 0
        )
    solved = all(
        math.isfinite(benchmark.answers[who]) for benchmark in benchmarks for who in ("smd", benchmark.rival)
    )
    report.finish(
        "finished" if solved else "not_converged", machine=machine, races=[asdict(r) for r in benchmarks]
    )
