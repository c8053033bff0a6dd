"""Writes CSV in which users' text stays text."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxcur.files import replacing, writing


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
