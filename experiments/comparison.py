"""A simulated mean beside its prediction, as a row of the table and of results.json."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from smd.experiments.report import Report, filled_columns


@dataclass(frozen=True)
class Comparison:
    """One `measure`, such as the risk, over the runs of one setting.

    Attributes:
        labels: What sets it apart from the others, such as its δ and its potential.
        samples: The measure in each run. Those that did not converge count too, or the mean would be biased.
        notes: Further numbers for the table.
    """

    labels: dict[str, Any]
    measure: str
    samples: Sequence[float]
    predicted: float
    converged: int
    notes: dict[str, float] = field(default_factory=dict)

    @property
    def runs(self) -> int:
        """The number of runs."""
        return len(self.samples)

    @property
    def mean(self) -> float:
        """The mean over the runs."""
        return float(np.mean(self.samples))

    @property
    def standard_deviation(self) -> float:
        """The standard deviation of one run, or NaN if there is only one."""
        return float(np.std(self.samples, ddof=1)) if self.runs > 1 else math.nan

    @property
    def standard_error(self) -> float:
        """The standard deviation of the mean."""
        return self.standard_deviation / math.sqrt(self.runs)

    @property
    def off_by(self) -> float:
        """The mean less the prediction, in standard errors, or NaN if the runs differ only by rounding."""
        return (
            (self.mean - self.predicted) / self.standard_error if self.standard_deviation > 1e-9 else math.nan
        )

    def record(self) -> dict[str, Any]:
        """Return the row for results.json."""
        return {
            **self.labels,
            "measure": self.measure,
            self.measure: self.mean,
            "standard_error": self.standard_error,
            "predicted": self.predicted,
            "off_by": self.off_by,
            **self.notes,
            "runs": self.runs,
            "converged": self.converged,
        }


def conclude(report: Report, name: str, comparisons: Sequence[Comparison], **extras: Any) -> None:
    """Print the table, and write the results."""
    report.table(name, *table(comparisons))
    converged = all(comparison.converged == comparison.runs for comparison in comparisons)
    points = [comparison.record() for comparison in comparisons]
    report.finish("finished" if converged else "not_converged", points=points, **extras)


def table(comparisons: Sequence[Comparison]) -> tuple[list[str], list[list[str]]]:
    """Return a header and rows, without the labels that all the rows share or any empty column."""
    labels = [{**comparison.labels, "measure": comparison.measure} for comparison in comparisons]
    always = ("delta", "ratio", "dimension", "pair", "potential", "measure")
    shown = [key for key in _keys(labels) if key in always or len({row.get(key) for row in labels}) > 1]
    notes = _keys([comparison.notes for comparison in comparisons])
    rows = [
        [
            *(_cell(row.get(key, ""), "g") for key in shown),
            *(_cell(x, ".4f") for x in (comparison.predicted, comparison.mean, comparison.standard_error)),
            _cell(comparison.off_by, "+.1f"),
            *(_cell(comparison.notes.get(key, ""), ".5g") for key in notes),
            "all"
            if comparison.converged == comparison.runs
            else f"NO: only {comparison.converged} of {comparison.runs}",
        ]
        for row, comparison in zip(labels, comparisons, strict=True)
    ]
    header = [*shown, "predicted", "mean", "SE", "off by, SE", *notes, "converged"]
    return filled_columns(header, rows)


def _keys(rows: Sequence[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def _cell(value: object, style: str) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else format(value, style)
    return str(value)
