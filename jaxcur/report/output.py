"""Writing files, and keeping users' text as text in each format."""

import csv
import math
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import tabulate

from jaxcur.files import replacing, writing


class Grid(NamedTuple):
    """A table of text, ready for any format."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def output_folder(path: str | os.PathLike[str]) -> Path:
    """Makes a folder and proves that it can be written, before any work is done for it."""
    with writing(path):
        Path(path).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    return Path(path)


def number(value: float) -> str:
    if math.isnan(value):
        return "n/a"
    return f"{value + 0:.4g}" if abs(value) < 1000 else f"{value:.0f}"


def percent(share: float) -> str:
    return "n/a" if math.isnan(share) else f"{share:.0%}"


def with_interval(value: float, interval: tuple[float, float]) -> str:
    known = not math.isnan(interval[0])
    return f"{number(value)} [{', '.join(map(number, interval))}]" if known else number(value)


def plain(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return tabulate.tabulate(rows, header, disable_numparse=True)


def markdown(grid: Grid) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\()", r"\\\1", text)

    rows = [list(map(escaped, row)) for row in grid.rows]
    table = tabulate.tabulate(
        rows, list(map(escaped, grid.header)), "github", disable_numparse=True
    )
    return f"### {escaped(grid.title)}\n\n{table}\n"


def latex(grid: Grid) -> str:
    """Needs the booktabs package."""
    title = grid.title.translate(str.maketrans(tabulate.LATEX_ESCAPE_RULES))
    table = tabulate.tabulate(grid.rows, grid.header, "latex_booktabs", disable_numparse=True)
    return f"\\begin{{table}}\n\\centering\\small\n{table}\n\\caption{{{title}}}\n\\end{{table}}\n"


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.startswith((*"=+-@",)) else value

    with (
        writing(path),
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(map(cell, row) for row in rows)
