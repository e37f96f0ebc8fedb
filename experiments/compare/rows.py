"""From runs to rows: group the seeds, and pick each potential's settings on validation."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from smd.experiments.runs import Run, Settings, differences, is_under, read_all, removes_channels, settings

Level = tuple[str, str] | None  # such as ("pruned", "0.9"), or None for the weights as trained

_PER_RUN = ("seed", "pruned", "bits")  # they change neither the recipe nor the data
_OWN = ("potential", "optimizer", "baseline", "exclude")


@dataclass(frozen=True)
class Setting:
    """The runs that differ only in their seed, one for each."""

    options: Settings
    runs: list[Run]

    @cached_property
    def scored(self) -> list[Run]:
        """The runs that trained to their end."""
        return [run for run in self.runs if run.ended and run.status != "diverged"]

    def accuracies(self, split: str, level: Level = None) -> list[float]:
        """Return the accuracy of each scored run that has it."""
        return [x for run in self.scored if (x := _accuracy(run, split, level)) is not None]


@dataclass(frozen=True)
class Row:
    """One potential under one set of conditions.

    Attributes:
        name: The preset, and any of its arguments that set it apart from a namesake.
        conditions: The model, data and other options, where they differ between rows.
        chosen: The setting that validation picked, without the seeds that picked it if it has others.
        tried: All that it was picked from.
        picked: The chosen values of the options that were varied.
        unpicked: Whether there were several settings and no validation split to pick one by.
    """

    name: str
    conditions: str
    chosen: Setting
    tried: list[Setting]
    picked: Settings
    unpicked: bool = False

    @property
    def target(self) -> Hashable:
        """The sparsity or grid that its potential or its baseline trains to, or None."""
        options, group = self.chosen.options, "baseline" if self.is_baseline else "potential"
        if not (self.is_baseline or "potential.steps" in options):
            return None
        sizes = [options.get(f"{group}.{key}") for key in ("share", "block", "bits")]
        return *sizes, removes_channels(options)

    @property
    def is_baseline(self) -> bool:
        """Whether it is one of the usual ways to train a compressed model."""
        return "baseline._target_" in self.chosen.options

    @property
    def label(self) -> str:
        """What tells it from the other rows."""
        details = [self.conditions, describe(self.picked) if self.unpicked else ""]
        return f"{self.name} ({', '.join(filter(None, details))})" if any(details) else self.name


def rows(runs: Sequence[Run], tune: Sequence[str], level: Level = None) -> list[Row]:
    """Return a row for each potential and each set of the options that are not in `tune`."""
    every = [
        Setting(dict(options), _one_for_each_seed(seeds))
        for (_, options), seeds in _grouped(runs, lambda run: (run.names["potential"], _options(run))).items()
    ]
    varied = [key for key in differences(*(setting.options for setting in every)) if _is_tuned(key, tune)]

    def fixed(setting: Setting) -> Hashable:
        options = frozenset(item for item in setting.options.items() if not _is_tuned(item[0], tune))
        return _name(setting, tune), options

    groups = list(_grouped(every, fixed).values())
    found = []
    for tried, name, conditions in zip(groups, _names(groups, tune), _conditions(groups, tune), strict=True):
        best = _pick(tried, level)
        for chosen in [best] if best else tried:
            picked = {key: chosen.options[key] for key in varied if _is_shown(key, chosen, every)}
            rivals = tried if best else [chosen]
            found.append(Row(name, conditions, _fresh(chosen, rivals), rivals, picked, not best))
    return found


def tuned_config(folder: Path, config: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return the options of the run in a folder that is like this one, with the best optimizer settings."""

    def fixed(options: Settings) -> Settings:
        skipped = (*_PER_RUN, "data")
        return {k: x for k, x in options.items() if not (is_under(k, skipped) or _is_tuned(k, ["optimizer"]))}

    wanted = fixed(settings(config))
    named = [run for run in read_all(folder) if run.names["potential"] == name]
    alike = [run for run in named if fixed(run.settings) == wanted]
    if not alike:
        cause = f" with this {differences(fixed(named[0].settings), wanted)[0]}" if named else ""
        raise ValueError(f"{folder} holds no run of {name}{cause} to take tuned settings from.")
    row, *others = rows(alike, ["optimizer", "precision"])  # under auto, it follows each run's device
    if others:
        cause = "have no validation split" if row.unpicked else "differ in their data or code"
        raise ValueError(f"The runs of {name} in {folder} {cause}, so none can be picked.")
    if not all(any(run.ended for run in setting.runs) for setting in row.tried) or not row.chosen.scored:
        raise ValueError(f"The tuning of {name} in {folder} has unfinished or failed runs, or all diverged.")
    return dict(row.chosen.runs[0].results["config"])


def validation_score(run: Run) -> float:
    """Return the validation accuracy of a run that has ended, which is 0 if it diverged."""
    return 0.0 if run.status == "diverged" else float(run.results["validation_accuracy"])


def describe(options: Settings) -> str:
    """Return options as they would be typed."""
    return " ".join(f"{key.removeprefix('optimizer.')}={value}" for key, value in options.items())


def _pick(tried: list[Setting], level: Level) -> Setting | None:
    """Return the setting that did best on validation, or None if there is a choice and no such split.

    They are compared on the seeds that all of them have, so that running more seeds of the winner
    cannot hand the lead to one lucky run. A diverged run scores 0, and a fitted one beats any other.
    Of two that tie, the one with more seeds wins.
    """
    usable = [setting for setting in tried if setting.scored]
    if len(usable) < 2:
        return (usable or tried)[0]
    if not all(setting.accuracies("validation") for setting in usable):
        return None
    if level and not all(setting.accuracies("validation", level) for setting in usable):
        raise ValueError(f"Some runs have no validation accuracy at {'='.join(level)} to pick by.")
    shared = _shared_seeds(usable)

    def merit(setting: Setting) -> tuple[bool, float, int]:
        runs = [run for run in setting.runs if run.ended and (run.settings["seed"] in shared or not shared)]
        scores = [_accuracy(run, "validation", level) if run.status != "diverged" else 0 for run in runs]
        fitted = all(run.status == "finished" for run in runs)
        return fitted, fmean(x for x in scores if x is not None), len(setting.runs)

    return max(usable, key=merit)


def _shared_seeds(tried: list[Setting]) -> set[int]:
    ended = [{run.settings["seed"] for run in setting.runs if run.ended} for setting in tried]
    return set.intersection(*filter(None, ended)) if any(ended) else set()


def _fresh(chosen: Setting, tried: list[Setting]) -> Setting:
    """Leave out the tuning seeds, which would bias a winner's mean upwards, if it has other seeds."""
    tuning = _shared_seeds(tried)
    fresh = Setting(chosen.options, [run for run in chosen.runs if run.settings["seed"] not in tuning])
    return fresh if any(run.ended for run in fresh.runs) else chosen


def _accuracy(run: Run, split: str, level: Level) -> float | None:
    source = run.results.get(level[0], {}).get(level[1], {}) if level else run.results
    accuracy: float | None = source.get(f"{split}_accuracy")
    return accuracy


def _options(run: Run) -> tuple[tuple[str, Any], ...]:
    """Return what runs must share to be pooled. The data count by their content, the precision as used."""
    options = {key: value for key, value in run.settings.items() if not is_under(key, [*_PER_RUN, "data"])}
    options |= {key: run.results[key] for key in ("data_checksum", "processes")}
    return tuple(sorted((options | {"precision": run.precision} | run.results.get("code", {})).items()))


def _one_for_each_seed(runs: list[Run]) -> list[Run]:
    """Keep a seed's first run that has ended: a repeat of it is no new evidence."""
    by_seed = _grouped(runs, lambda run: run.settings["seed"])
    return [min(by_seed[seed], key=lambda run: not run.ended) for seed in sorted(by_seed)]


def _is_tuned(key: str, tune: Sequence[str]) -> bool:
    return is_under(key, tune) and not key.endswith("._target_")


def _is_shown(key: str, chosen: Setting, every: list[Setting]) -> bool:
    """Return whether a setting has this option, and some other setting has another value for it."""
    return key in chosen.options and any(
        setting.options.get(key, chosen.options[key]) != chosen.options[key] for setting in every
    )


def _name(setting: Setting, tune: Sequence[str]) -> str:
    """Return the potential's name, less those of its arguments that are picked on validation."""
    preset, *changes = setting.runs[0].names["potential"].split(" ")
    group = "baseline" if "baseline._target_" in setting.options else "potential"
    kept = [x for x in changes if "=" not in x or not is_under(f"{group}.{x.partition('=')[0]}", tune)]
    return " ".join([preset, *kept])


def _names(groups: list[list[Setting]], tune: Sequence[str]) -> list[str]:
    method_options = [
        {k: x for k, x in tried[0].options.items() if is_under(k, _OWN) and not _is_tuned(k, tune)}
        for tried in groups
    ]
    return _disambiguated([_name(tried[0], tune) for tried in groups], method_options)


def _conditions(groups: list[list[Setting]], tune: Sequence[str]) -> list[str]:
    names = [{key: tried[0].runs[0].names[key] for key in ("model", "data", "recipe")} for tried in groups]
    options = [
        {k: x for k, x in tried[0].options.items() if not is_under(k, _OWN) and not _is_tuned(k, tune)}
        for tried in groups
    ]
    # The same data under two file names are one condition.
    first = {frozenset(shared.items()): name for shared, name in zip(options[::-1], names[::-1], strict=True)}
    names = [first[frozenset(shared.items())] for shared in options]
    varied = differences(*names)
    return _disambiguated([" ".join(presets[key] for key in varied) for presets in names], options)


def _disambiguated(titles: list[str], options: list[Settings]) -> list[str]:
    """Return the titles, with duplicates extended by the options in which they differ."""
    namesakes = _grouped(zip(titles, options, strict=True), lambda pair: pair[0])
    keys = {title: differences(*(settings for _, settings in pairs)) for title, pairs in namesakes.items()}
    return [
        f"{title} {describe({key: settings[key] for key in keys[title] if key in settings})}".strip()
        for title, settings in zip(titles, options, strict=True)
    ]


def _grouped[T](items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
