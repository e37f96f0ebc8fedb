"""The results of `smd-bench`, as rows of tables and as a plot."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from matplotlib.figure import Figure

from smd.experiments.bench.workloads import CONTENDERS, DTYPES

_CASE_HEADER = ("dtype", "model", "momentum", "potential", "dual")


def headers(baseline: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the headers of the tables of time and of memory."""
    ours, theirs = _names(baseline)
    times = (f"{who} ms" for who in (ours, theirs, "loop"))
    ratios = (
        f"{ratio}{grads}" for grads in ("", ", new grads") for ratio in (f"{ours}/{theirs}", f"loop/{ours}")
    )
    memory = (f"{ours} state B/weight", f"{theirs} state", f"{ours} temporaries", "loop temporaries")
    return (*_CASE_HEADER, *times, *ratios, f"{ours}/{theirs} a byte"), (*_CASE_HEADER, *memory)


def _names(baseline: str) -> tuple[str, str]:
    return CONTENDERS[baseline].ours.__name__, CONTENDERS[baseline].theirs.__name__


@dataclass(frozen=True)
class Case:
    """One model, dtype, potential and momentum. Each dict has the keys "smd", "loop" and the baseline."""

    model: str
    weights: int
    dtype: str
    potential: str
    momentum: float
    dual_stored: bool
    seconds: dict[str, float]
    seconds_reallocated: dict[str, float]
    state_bytes_per_weight: dict[str, float]
    temporary_bytes_per_weight: dict[str, float]
    baseline: str = "sgd"

    @property
    def label(self) -> str:
        """The case's name within its model."""
        return f"{self.potential}, momentum {self.momentum:g}" if self.momentum else self.potential

    @property
    def setting(self) -> str:
        """The model, with its dtype if that has 16 bits."""
        return self.model if self.dtype == "float32" else f"{self.model}, {self.dtype}"

    def bytes_moved(self, who: str) -> float:
        """Return the bytes a weight that a fused step moves: it reads all, and writes all but gradients."""
        return 3 * DTYPES[self.dtype].itemsize + 2 * self.state_bytes_per_weight[who]

    def ratio(self, one: str, other: str, reallocated: bool = False) -> float:
        """Return one contender's time over another's."""
        times = self.seconds_reallocated if reallocated else self.seconds
        return times[one] / times[other]

    def time_row(self) -> list[str]:
        """Return the cells under the header of times."""
        milliseconds = [1e3 * self.seconds[who] for who in ("smd", self.baseline, "loop")]
        cells = [f"{time:#.3g}" if time < 99 else f"{time:.0f}" for time in milliseconds]
        for reallocated in (False, True):
            cells += [
                f"{self.ratio('smd', self.baseline, reallocated):.2f}",
                f"{self.ratio('loop', 'smd', reallocated):.1f}",
            ]
        per_byte = (
            self.ratio("smd", self.baseline) * self.bytes_moved(self.baseline) / self.bytes_moved("smd")
        )
        return [*self._names(), *cells, f"{per_byte:.2f}"]

    def memory_row(self) -> list[str]:
        """Return the cells under the header of memory."""
        state, temporary = self.state_bytes_per_weight, self.temporary_bytes_per_weight
        return self._names() + [
            f"{x:.1f}" for x in (state["smd"], state[self.baseline], temporary["smd"], temporary["loop"])
        ]

    def _names(self) -> list[str]:
        return [
            self.dtype,
            self.model,
            f"{self.momentum:g}",
            self.potential,
            "stored" if self.dual_stored else "recomputed",
        ]


def plot(cases: list[Case], machine: str) -> Figure:
    """Draw each case's time as a multiple of its baseline's, with a panel for each dtype and model."""
    dtypes, models = (list(dict.fromkeys(getattr(x, key) for x in cases)) for key in ("dtype", "model"))
    ours, theirs = _names(cases[0].baseline)
    height = 1.2 + 0.33 * len(cases) / len(models) + 0.4 * len(dtypes)
    figure = Figure(figsize=(3 + 2.8 * len(models), height), layout="constrained")
    panels = figure.subplots(len(dtypes), len(models), sharex=True, sharey=True, squeeze=False).ravel()
    for axes, (dtype, model) in zip(panels, product(dtypes, models), strict=True):
        in_panel = [case for case in cases if (case.dtype, case.model) == (dtype, model)]
        places = np.arange(len(in_panel))
        for who, name, shift in (("smd", f"smd.{ours}", -0.2), ("loop", "per-tensor loop", 0.2)):
            bars = axes.barh(
                places + shift, [case.ratio(who, case.baseline) for case in in_panel], height=0.4, label=name
            )
            axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=1, label=f"fused {theirs}")
        axes.set(title=f"{model}, {dtype}", xscale="log", xlabel=f"time of a step / fused {theirs}'s")
        axes.set_yticks(places, [case.label for case in in_panel])
        axes.margins(x=0.15, y=0.02)
        axes.label_outer()
    panels[0].set_xlim(left=min(0.5, *(case.ratio("smd", case.baseline) / 2 for case in cases)))
    panels[0].invert_yaxis()
    figure.suptitle(machine, fontsize=11)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
