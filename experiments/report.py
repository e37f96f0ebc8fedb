"""What every command writes: a table, results.json, figures and TensorBoard events."""

import json
import math
import os
import re
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import compress, count
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from hydra.core.hydra_config import HydraConfig
from matplotlib.figure import Figure
from omegaconf import DictConfig, OmegaConf
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from smd.experiments import results as results_file
from smd.experiments.console import format_table
from smd.potentials.atomic import replacing

Writer = Callable[[BinaryIO], object]

_MARKUP = re.compile(r"[\\|*`<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore within a word is plain
_HYDRA = ".hydra"
_UNLISTED = (_HYDRA, "*.png", "table.*", "model.pt", "checkpoint.pt")  # what 0.5.0 wrote, without a list


class Report:
    """One run's output folder. A file there is replaced only if results.json lists it as this command's."""

    def __init__(self, folder: Path, config: DictConfig, command: str) -> None:
        self.folder = folder
        self.config = plain(config)
        self._command, self._given = command, config
        self._events: SummaryWriter | None = None
        self._saved: dict[str, Any] | None = None

    def __enter__(self) -> Self:
        self._earlier_results()
        return self

    def __exit__(self, *_: object) -> None:
        if self._events:
            self._events.close()

    @property
    def events(self) -> SummaryWriter:
        """The TensorBoard writer, which leaves no file until it is first used."""
        self._events = self._events or SummaryWriter(str(self.folder))
        return self._events

    def resume_events(self, step: int) -> None:
        """Start the writer, and have TensorBoard drop what an earlier attempt logged from this step on."""
        # It reads the files in the order of their names, which hold the time only to the second.
        while any(self.folder.glob(f"events.out.tfevents.{int(time.time()):010}.*")):
            time.sleep(0.05)
        self._events = SummaryWriter(str(self.folder), purge_step=step)

    def figure(self, name: str, figure: Figure) -> None:
        """Save a figure as a PNG and in TensorBoard."""
        path = self.write(self._free_name(f"{name}.png"), partial(figure.savefig, format="png", dpi=130))
        with Image.open(path) as image:  # `add_figure` would draw it again
            self.events.add_image(name, np.asarray(image.convert("RGB")), dataformats="HWC")

    def table(self, name: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        """Print a table, log it to TensorBoard, and return it as Markdown."""
        print(f"\n{format_table(header, rows)}")
        markdown = _markdown(header, [[_MARKUP.sub(r"\\\g<0>", cell) for cell in row] for row in rows])
        self.events.add_text(name, markdown)
        return markdown

    def text(self, name: str, content: str) -> None:
        """Write a file in UTF-8."""
        self.write(self._free_name(name), lambda file: file.write(content.encode()))

    def write(self, name: str, writer: Writer) -> Path:
        """Write a file, whole or not at all. It is listed first, so a crash cannot make it look foreign."""
        self.require_free(name)
        if name not in self._files:
            self._files.append(name)
            self._write_results()
        _write_whole(self.folder / name, writer)
        return self.folder / name

    def require_free(self, *names: str) -> None:
        """Raise if the folder has one of these files, and this command did not write it."""
        if foreign := list(filter(self._is_foreign, names)):
            raise FileExistsError(_refusal(f"{self.folder / foreign[0]} is not from {self._command}."))

    def save(self, status: str, **results: Any) -> None:
        """Write results.json. Numbers that are not finite become null."""
        if self._saved is None and not self._is_foreign(_HYDRA):
            self._write_hydra_files()
        self._saved = _finite({"status": status, **results})
        self._write_results()

    def finish(self, status: str, **results: Any) -> None:
        """Save the final results, and say where they are."""
        self.save(status, **results)
        print(f"\nStatus: {status}. Results are in {self.folder}")

    def fail(self, message: str, even_unstarted: bool) -> None:
        """Mark this run as failed. Results that it has not taken up stay as they are."""
        if self._saved is None:
            if even_unstarted and not (self.folder / results_file.NAME).exists():
                self.save("failed", error=message)
        elif self._saved["status"] == "running":
            self.save(**self._saved | {"status": "failed", "error": message})

    def _earlier_results(self) -> dict[str, Any] | None:
        try:
            return results_file.load(self.folder, self._command)
        except results_file.ForeignResults as error:
            raise FileExistsError(_refusal(str(error))) from error

    @cached_property
    def _files(self) -> list[str]:
        if (earlier := self._earlier_results()) is None:
            return []
        unlisted = (path.name for pattern in _UNLISTED for path in sorted(self.folder.glob(pattern)))
        return list(earlier.get("files", unlisted))

    def _is_foreign(self, name: str) -> bool:
        return name not in self._files and os.path.lexists(self.folder / name)

    def _free_name(self, name: str) -> str:
        """Return the name, numbered if another program's file has it. Failing now would lose the work."""
        if not self._is_foreign(name):
            return name
        numbered = (f"{Path(name).stem}-{number}{Path(name).suffix}" for number in count(2))
        free = next(other for other in numbered if not self._is_foreign(other))
        print(f"{name} is not from {self._command}, so this one is {free}.")
        return free

    def _write_results(self) -> None:
        if self._saved is not None:
            content = {"version": results_file.VERSION, "command": self._command, **self._saved}
            text = json.dumps(content | {"files": self._files, "config": self.config}, indent=2) + "\n"
            _write_whole(self.folder / results_file.NAME, lambda file: file.write(text.encode()))

    def _write_hydra_files(self) -> None:
        """Write Hydra's .hydra/ folder, which waits until the output folder is known to be ours."""
        if _HYDRA not in self._files:
            self._files.append(_HYDRA)
        (self.folder / _HYDRA).mkdir(exist_ok=True)
        hydra, overrides = HydraConfig.instance().cfg, HydraConfig.get().overrides.task
        for name, content in {"config": self._given, "hydra": hydra, "overrides": overrides}.items():
            OmegaConf.save(content, self.folder / _HYDRA / f"{name}.yaml")


def _refusal(cause: str) -> str:
    return f"{cause} Move it, or choose another hydra.run.dir, or hydra.sweep.dir for a sweep."


def plain(config: DictConfig) -> dict[str, Any]:
    """Return options as results.json holds them."""
    return dict(_finite(OmegaConf.to_container(config, resolve=True)))


def _write_whole(path: Path, write: Writer) -> None:
    for abandoned in path.parent.glob(f".{path.name}.*.smd-draft"):  # by a run that was killed
        abandoned.unlink(missing_ok=True)
    with replacing(path) as draft, draft.open("wb") as file:
        write(file)


def filled_columns(header: list[str], rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Return a table without the columns that are empty."""
    filled = [any(row[place] for row in rows) for place in range(len(header))]
    return list(compress(header, filled)), [list(compress(row, filled)) for row in rows]


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rows = [[" ".join(cell.splitlines()) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * (width - 1) + ":" for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.rjust, line, widths))} |" for line in lines)


def _finite(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
