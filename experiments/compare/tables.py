"""The comparison as numbers: one record for each row, and from those the table and the CSV file."""

import csv
import io
from collections import Counter
from statistics import fmean
from typing import Any

from smd.experiments.compare.intervals import Estimate, difference, estimate
from smd.experiments.compare.rows import Row, describe
from smd.experiments.report import filled_columns

Record = dict[str, Any]

_REFERENCES = {"over_sgd": ("sgd", "l2"), "over_adamw": ("adamw", "mirror_adamw l2")}
_ON_ADAMW = ("torch.optim.AdamW", "smd.MirrorAdamW")
_LEVELS = {"pruned_90": ("pruned", "0.9"), "one_bit": ("bits", "1")}
_TITLES = {
    "name": "potential",
    "conditions": "conditions",
    "settings": "settings",
    "tried": "tried",
    "seeds": "seeds",
    "validation_accuracy": "validation %",
    "test_accuracy": "test %",
    "over_sgd": "over SGD",
    "over_adamw": "over AdamW",
    "over_rival": "over best rival",
    "zeros": "zeros %",
    "bytes": "bytes",
    "pruned_90": "90% pruned",
    "one_bit": "one bit",
    "notes": "notes",
}
_STATES = {"running": "unfinished", "failed": "failed", "diverged": "diverged", "not_converged": "not fitted"}


def records(rows: list[Row]) -> list[Record]:
    """Return each row's figures. An estimate takes two keys, the second ending in `_margin`."""
    found = []
    for row in rows:
        peers = [other for other in rows if other.conditions == row.conditions]
        on_adamw = row.chosen.options.get("optimizer._target_") in _ON_ADAMW
        test = row.chosen.accuracies("test")
        estimates = {
            "validation_accuracy": estimate(row.chosen.accuracies("validation")),
            "test_accuracy": estimate(test),
            "over_sgd": _lead(row, peers, _REFERENCES["over_sgd"]),
            "over_adamw": _lead(row, peers, _REFERENCES["over_adamw"]) if on_adamw else None,
            "over_rival": _lead_over_rivals(row, peers),
            **{key: estimate(row.chosen.accuracies("test", level)) for key, level in _LEVELS.items()},
        }
        record: Record = {"name": row.name, "conditions": row.conditions, "settings": describe(row.picked)}
        record |= {"tried": len(row.tried), "seeds": len(test)}
        for key, interval in estimates.items():
            record[key], record[f"{key}_margin"] = interval or (None, None)
        sizes = [run.results["size"] for run in row.chosen.scored if "size" in run.results]
        record |= {key: fmean(size[key] for size in sizes) if sizes else None for key in ("zeros", "bytes")}
        found.append(record | {"notes": _notes(row)})
    return found


def _lead(row: Row, peers: list[Row], names: tuple[str, ...]) -> Estimate | None:
    """Return a row's lead in test accuracy over the first of these names among its peers."""
    reference = next((other for name in names for other in peers if other.name == name), None)
    if reference is None or reference is row or reference.unpicked:
        return None
    return difference(row.chosen.accuracies("test"), reference.chosen.accuracies("test"))


def _lead_over_rivals(row: Row, peers: list[Row]) -> Estimate | None:
    """Return the lead of a potential with a target over the most accurate baseline with the same target."""
    rivals = [
        peer.chosen.accuracies("test") for peer in peers if peer.is_baseline and peer.target == row.target
    ]
    if row.is_baseline or not any(rivals):
        return None
    return difference(row.chosen.accuracies("test"), max(filter(None, rivals), key=fmean))


def table(found: list[Record]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the cells, in percent, without the columns that are empty."""
    return filled_columns([*_TITLES.values()], [[_cell(record, key) for key in _TITLES] for record in found])


def as_csv(found: list[Record]) -> str:
    """Return the records. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(found[0])
    for record in found:
        writer.writerow(
            f"'{x}" if isinstance(x, str) and x.lstrip().startswith(tuple("=+-@")) else x
            for x in record.values()
        )
    return text.getvalue()


def _cell(record: Record, key: str) -> str:
    if record[key] is None:
        return ""
    if key in ("zeros", "bytes"):
        return f"{100 * record[key]:.1f}" if key == "zeros" else f"{record[key]:,.0f}"
    if f"{key}_margin" not in record:
        return str(record[key])
    mean, margin = record[key], record[f"{key}_margin"]
    return f"{100 * mean:{'+' if key.startswith('over_') else ''}.2f}" + (
        "" if margin is None else f" ± {100 * margin:.2f}"
    )


def _notes(row: Row) -> str:
    chosen = Counter(run.status for run in row.chosen.runs)
    others = Counter(run.status for setting in row.tried for run in setting.runs) - chosen
    notes = [f"{chosen[status]} {word}" for status, word in _STATES.items() if chosen[status]]
    notes += [f"{others[status]} {word} in tuning" for status, word in _STATES.items() if others[status]]
    for key, value in row.picked.items():
        values = {x for setting in row.tried if isinstance(x := setting.options.get(key), int | float)}
        if len(values) > 2 and value in (min(values), max(values)):
            notes.append(f"{'least' if value == min(values) else 'greatest'} {key.rpartition('.')[2]} tried")
    return ", ".join(["no validation split to pick by"] * row.unpicked + notes)
