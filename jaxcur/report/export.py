"""A store as CSV, with one row for each curriculum and trial."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxcur.errors import InputError
from jaxcur.evaluation.results import METRICS, expand
from jaxcur.evaluation.store import Store
from jaxcur.report.output import write_csv

_COLUMNS = ("experiment", "name", "final", "transfer", "seed", "curriculum", "trial")


def export_csv(store: str | os.PathLike[str], out: str | os.PathLike[str]) -> None:
    source = Store(store, create=False)
    if Path(out).exists() and Path(out).samefile(store):
        raise InputError(f"out: {out} is the store itself")
    write_csv(Path(out), (*_COLUMNS, *METRICS, "source_steps", "final_steps"), _rows(source))


def _rows(store: Store) -> Iterator[list[Any]]:
    for number, outline in store.experiments().items():
        about = number, outline.name, outline.final, outline.transfer, outline.seed
        for curriculum, records in itertools.groupby(store.scores(number), lambda row: row[0]):
            # Runs with different numbers of trials overlap.
            by_trial: dict[int, tuple[float, ...]] = {}
            for _, trials, score in records:
                columns = [row.tolist() for row in expand(*score[:2]).values()]
                by_trial |= dict(zip(trials, zip(*columns, strict=True), strict=True))
            for trial, (*metrics, source, final) in sorted(by_trial.items()):
                yield [*about, ",".join(curriculum), trial, *metrics, int(source), int(final)]
