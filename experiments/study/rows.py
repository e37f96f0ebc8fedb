"""A plan's rows, and the search for each one's best settings."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

Values = dict[str, str]  # options of smd-train, by their keys as typed


@dataclass(frozen=True)
class Row:
    """One method under one set of conditions.

    Attributes:
        name: Its own options that have one value.
        fixed: All options that have one value.
        grids: The options that have several, in the order in which they are tuned.
    """

    name: str
    fixed: Values
    grids: dict[str, list[str]]


def parse_row(shared: str, line: str, extra: str) -> Row:
    """Return the row for three command lines. Of two values for an option, the later counts."""
    fixed, grids = {}, {}
    for key, override in (_parse(shared) | _parse(line) | _parse(extra)).items():
        if override.is_sweep_override():
            grids[key] = list(override.sweep_string_iterator())
        else:
            fixed[key] = override.get_value_element_as_str()
    name = ",".join(f"{key}={fixed[key]}" for key in _parse(line) if key in fixed)
    return Row(name, fixed, grids)


def _parse(line: str) -> dict[str, Override]:
    overrides = OverridesParser.create().parse_overrides(shlex.split(line))
    return {override.get_key_element(): override for override in overrides}


def tune(grids: dict[str, list[str]], score: Callable[[list[Values]], Sequence[float]]) -> Values:
    """Return the settings that scored best, searching one option after another.

    Each search starts with the middle of its grid and both neighbours, and widens for as long as the best
    value is at the edge of those tried. `score` gets the settings that can run at once, each only once.
    """
    best = {key: values[len(values) // 2] for key, values in grids.items()}
    scores: dict[tuple[str, ...], float] = {}
    for key, values in grids.items():
        while True:
            place = values.index(best[key])
            near = [best | {key: value} for value in values[max(place - 1, 0) : place + 2]]
            if not (new := [setting for setting in near if tuple(setting.values()) not in scores]):
                break
            scores.update(zip((tuple(setting.values()) for setting in new), score(new), strict=True))
            best = dict(zip(grids, max(scores, key=scores.__getitem__), strict=True))
    return best
