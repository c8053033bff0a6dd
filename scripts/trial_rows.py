"""A CSV file with a row for each trial, from which a script that takes hours goes on."""

import csv
import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import filelock

from jaxcur.files import write_csv

Row = dict[str, str]


@dataclasses.dataclass(frozen=True)
class TrialRows:
    path: Path
    columns: Sequence[str]

    def where(self, **values: str) -> list[Row]:
        if not self.path.exists():
            return []
        with self.path.open(encoding="utf-8") as file:
            return [row for row in csv.DictReader(file) if values.items() <= row.items()]

    def add(self, rows: Iterable[Sequence[object]], work: Path) -> None:
        """Processes that share the folder `work` may add at the same time."""
        with filelock.FileLock(work / "lock"):
            earlier = [list(map(_not_as_text, row.values())) for row in self.where()]
            write_csv(self.path, self.columns, [*earlier, *rows])


def _not_as_text(cell: str) -> object:
    """As text, a negative number would be escaped like a formula."""
    return float(cell) if re.fullmatch(r"-[\d.]+", cell) else cell
