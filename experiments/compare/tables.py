"""The comparison as numbers: one record for each row, and from those the table and the CSV file."""

import csv
import io
from collections import Counter
from typing import Any

from smd.experiments.compare.intervals import difference, estimate
from smd.experiments.compare.rows import Row, describe
from smd.experiments.report import filled_columns

Record = dict[str, Any]

_BASELINES = ("sgd", "l2")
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
        baselines = [other for name in _BASELINES for other in peers if other.name == name]
        baseline = (
            baselines[0] if baselines and baselines[0] is not row and not baselines[0].unpicked else None
        )
        test = row.chosen.accuracies("test")
        estimates = {
            "validation_accuracy": estimate(row.chosen.accuracies("validation")),
            "test_accuracy": estimate(test),
            "over_sgd": difference(test, baseline.chosen.accuracies("test")) if baseline else None,
            **{key: estimate(row.chosen.accuracies("test", level)) for key, level in _LEVELS.items()},
        }
        record: Record = {"name": row.name, "conditions": row.conditions, "settings": describe(row.picked)}
        record |= {"tried": len(row.tried), "seeds": len(test)}
        for key, own in estimates.items():
            record[key], record[f"{key}_margin"] = own or (None, None)
        found.append(record | {"notes": _notes(row)})
    return found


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
    if f"{key}_margin" not in record:
        return str(record[key])
    if record[key] is None:
        return ""
    mean, margin = record[key], record[f"{key}_margin"]
    return f"{100 * mean:{'+' if key == 'over_sgd' else ''}.2f}" + (
        "" if margin is None else f" ± {100 * margin:.2f}"
    )


def _notes(row: Row) -> str:
    own = Counter(run.status for run in row.chosen.runs)
    others = Counter(run.status for setting in row.tried for run in setting.runs) - own
    notes = [f"{own[status]} {word}" for status, word in _STATES.items() if own[status]]
    notes += [f"{others[status]} {word} in tuning" for status, word in _STATES.items() if others[status]]
    for key, value in row.picked.items():
        values = {x for own in row.tried if isinstance(x := own.options.get(key), int | float)}
        if len(values) > 2 and value in (min(values), max(values)):
            notes.append(f"{'least' if value == min(values) else 'greatest'} {key.rpartition('.')[2]} tried")
    return ", ".join(["no validation split to pick by"] * row.unpicked + notes)
