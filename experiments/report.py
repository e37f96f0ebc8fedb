"""What every command writes: a table, results.json, figures and TensorBoard events."""

import json
import math
import os
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from matplotlib.figure import Figure
from omegaconf import DictConfig, OmegaConf
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

VERSION = 1
_MARKUP = re.compile(r"[\\|*`<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore within a word is plain


class Report:
    """One run's output folder."""

    def __init__(self, folder: Path, config: DictConfig) -> None:
        self.folder = folder
        self.config = plain(config)
        self._events: SummaryWriter | None = None

    def __enter__(self) -> Self:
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
        write_whole(path := self.folder / f"{name}.png", partial(figure.savefig, format="png", dpi=130))
        with Image.open(path) as image:  # `add_figure` would draw it again
            self.events.add_image(name, np.asarray(image.convert("RGB")), dataformats="HWC")

    def table(self, name: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        """Print a table, log it to TensorBoard, and return it as Markdown."""
        print(f"\n{_table(header, rows)}")
        markdown = _table(header, [[_MARKUP.sub(r"\\\g<0>", cell) for cell in row] for row in rows])
        self.events.add_text(name, markdown)
        return markdown

    def text(self, name: str, content: str) -> None:
        """Write a file in UTF-8, whole or not at all."""
        write_whole(self.folder / name, lambda file: file.write(content.encode()))

    def save(self, status: str, **results: Any) -> None:
        """Write results.json. Numbers that are not finite become null."""
        content = {"version": VERSION, "status": status, **results, "config": self.config}
        self.text("results.json", json.dumps(_finite(content), indent=2) + "\n")

    def finish(self, status: str, **results: Any) -> None:
        """Save the final results, and say where they are."""
        self.save(status, **results)
        print(f"\nStatus: {status}. Results are in {self.folder}")


def plain(config: DictConfig) -> dict[str, Any]:
    """Return options as results.json holds them."""
    return dict(_finite(OmegaConf.to_container(config, resolve=True)))


def write_whole(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Replace a file in one move, so that a crash at any moment leaves the old one or the new."""
    draft = path.with_name(f"{path.name}.draft")
    with draft.open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def filled_columns(header: list[str], rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Return a table without the columns that are empty."""
    filled = [any(row[place] for row in rows) for place in range(len(header))]
    return list(compress(header, filled)), [list(compress(row, filled)) for row in rows]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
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
