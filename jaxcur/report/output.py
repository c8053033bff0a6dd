"""Writing files, and keeping users' text as text in each format."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import tabulate

from jaxcur.files import replacing, writing
from jaxcur.results.text import TextTable


def markdown(grid: TextTable) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\()", r"\\\1", text)

    rows = [list(map(escaped, row)) for row in grid.rows]
    table = tabulate.tabulate(
        rows, list(map(escaped, grid.header)), "github", disable_numparse=True
    )
    return f"### {escaped(grid.title)}\n\n{table}\n"


def latex(grid: TextTable) -> str:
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
