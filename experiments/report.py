"""What every command writes: a table, results.json, figures and TensorBoard events."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from matplotlib.figure import Figure
from omegaconf import DictConfig, OmegaConf
from torch.utils.tensorboard import SummaryWriter

VERSION = 1


class Report:
    """One run's output folder."""

    def __init__(self, folder: Path, config: DictConfig) -> None:
        self.folder = folder
        self._config = OmegaConf.to_container(config, resolve=True)
        self.events = SummaryWriter(str(folder))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.events.close()

    def figure(self, name: str, figure: Figure) -> None:
        """Save a figure as a PNG and in TensorBoard."""
        figure.savefig(self.folder / f"{name}.png", dpi=130)
        self.events.add_figure(name, figure, close=False)

    def table(self, name: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Print a Markdown table, and log it to TensorBoard."""
        widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = [header, ["-" * (width - 1) + ":" for width in widths], *rows]
        text = "\n".join(f"| {' | '.join(map(str.rjust, line, widths))} |" for line in lines)
        print(f"\n{text}")
        self.events.add_text(name, text)

    def save(self, status: str, **results: Any) -> None:
        """Write results.json, whole or not at all. Numbers that are not finite become null."""
        content = {"version": VERSION, "status": status, **results, "config": self._config}
        draft = self.folder / "results.json.draft"
        draft.write_text(json.dumps(_finite(content), indent=2) + "\n", encoding="utf-8")
        draft.replace(self.folder / "results.json")

    def finish(self, status: str, **results: Any) -> None:
        """Save the final results, and say where they are."""
        self.save(status, **results)
        print(f"\nStatus: {status}. Results are in {self.folder}")


def _finite(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
