"""Read the runs, and write the table and the figures."""

import re
from pathlib import Path

from omegaconf import DictConfig

from smd.experiments.checks import as_list
from smd.experiments.compare.drawing import figures
from smd.experiments.compare.rows import Level, Row, rows
from smd.experiments.compare.tables import as_csv, records, table
from smd.experiments.report import Report
from smd.experiments.runs import Run, as_lines, read_all


def run(config: DictConfig, report: Report) -> None:
    """Run `smd-compare`."""
    level = _level(config)
    runs = [run for folder in as_list(config, "runs") for run in read_all(Path(str(folder)).expanduser())]
    tune = [str(key) for key in as_list(config, "tune")] if config.tune else []
    known = {"baseline", *(key for run in runs for key in run.results["config"])}
    if unknown := [key for key in tune if key.partition(".")[0] not in known]:
        raise ValueError(f"tune names {unknown[0]}, which is not an option of these runs.")
    publish(runs, tune, level, report)


def publish(runs: list[Run], tune: list[str], level: Level, report: Report, complete: bool = True) -> None:
    """Write the table, the figures, and the runs as one file. Unless `complete`, more runs are to come."""
    found = sorted(rows(runs, tune, level), key=_best_first)
    figures_of_rows = records(found)

    markdown = report.table("comparison", *table(figures_of_rows))
    print(f"\nRead {len(runs)} runs. Validation picks settings; ± is a 95% interval over seeds.")
    report.text("table.md", f"{markdown}\n")
    report.text("table.csv", as_csv(figures_of_rows))
    report.text("runs.jsonl", as_lines(runs))
    for name, figure in figures(found):
        report.figure(name, figure)
    statuses = {run.status if run.ended else "running" for row in found for run in row.chosen.runs}
    status = next(
        (status for status in ("diverged", "not_converged", "running") if status in statuses), "finished"
    )
    report.finish(status if complete else "running", rows=figures_of_rows)


def _level(config: DictConfig) -> Level:
    if config.pick == "dense":
        return None
    if not (match := re.fullmatch(r"(pruned|bits)_(\d*\.?\d+)", str(config.pick))):
        raise ValueError(f"pick must be dense, or such as pruned_0.9 or bits_1, got {config.pick!r}.")
    return match[1], f"{float(match[2]):g}"


def _best_first(row: Row) -> tuple[str, float, str]:
    test = row.chosen.accuracies("test")
    return row.conditions, -sum(test) / max(len(test), 1), row.label
