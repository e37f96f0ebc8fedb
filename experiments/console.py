"""Tables for a terminal of 80 columns."""

import re
import textwrap
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

WIDTH = 80
_GAP = "  "


class _Column(NamedTuple):
    title: str
    cells: list[str]
    width: int


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a table. One that is too wide wraps its titles, and then goes on in further blocks below.

    Each block repeats the first columns that tell the rows apart, or numbers the rows if those are wide.
    """
    lines = [[" ".join(cell.splitlines()) for cell in line] for line in (header, *rows)]
    columns = [_column(title, cells, [title]) for title, *cells in zip(*lines, strict=True)]
    if _width(columns) > WIDTH:
        columns = [_column(title, cells, re.split("[ _]", title)) for title, cells, _ in columns]
    if _width(columns) <= WIDTH:
        return _block(columns)

    distinct = (n for n in range(1, len(columns)) if len({tuple(row[:n]) for row in rows}) == len(rows))
    count = next(distinct, len(columns))
    keys, others = columns[:count], columns[count:]
    if _width(keys) > 0.6 * WIDTH:
        keys, others = [_column("#", [str(n + 1) for n in range(len(rows))], ["#"])], columns
    available, blocks = WIDTH - _width(keys) - len(_GAP), [list(keys)]
    for column in others:
        column = column._replace(width=min(column.width, available))
        if _width([*blocks[-1], column]) > WIDTH:
            blocks.append(list(keys))
        blocks[-1].append(column)
    return "\n\n".join(map(_block, blocks))


def _column(title: str, cells: list[str], title_lines: list[str]) -> _Column:
    return _Column(title, cells, max(1, *map(len, [*cells, *title_lines])))


def _width(columns: Sequence[_Column]) -> int:
    return sum(column.width + len(_GAP) for column in columns) - len(_GAP)


def _block(columns: Sequence[_Column]) -> str:
    widths = [column.width for column in columns]
    titles = [title.replace("_", " ") if len(title) > width else title for title, _, width in columns]
    rows = [titles, ["-" * width for width in widths], *zip(*(x.cells for x in columns), strict=True)]
    return "\n".join(
        _GAP.join(map(str.rjust, line, widths)).rstrip()
        for row in rows
        for line in zip_longest(*map(textwrap.wrap, row, widths), fillvalue="")
    )
