"""A store as CSV, with one row for each curriculum and trial."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from jaxcur.errors import InputError
from jaxcur.files import write_csv
from jaxcur.search.metrics import METRICS, metrics_of
from jaxcur.search.store.store import Store

_COLUMNS = ("experiment", "name", "final", "transfer", "seed", "curriculum", "trial")
_NUMBERS = (*METRICS, "source_steps", "final_steps")


def export_csv(store: str | os.PathLike[str], out: str | os.PathLike[str]) -> None:
    with Store(store, create=False) as source:
        if Path(out).exists() and Path(out).samefile(store):
            raise InputError(f"out: {out} is the store itself")
        write_csv(Path(out), (*_COLUMNS, *_NUMBERS), _rows(source))


def _rows(store: Store) -> Iterator[list[object]]:
    for number, (info, _) in store.experiments().items():
        about = number, info.name, ",".join(info.finals), info.transfer, info.seed
        for curriculum, records in itertools.groupby(store.scores(number), lambda row: row[0]):
            # Runs with different numbers of trials overlap.
            by_trial: dict[int, tuple[float, ...]] = {}
            for _, trials, score in records:
                rows = metrics_of(score.summary, score.source_steps, info)
                columns = [rows[name].tolist() for name in _NUMBERS]
                by_trial |= dict(zip(trials, zip(*columns, strict=True), strict=True))
            for trial, (*metrics, source, final) in sorted(by_trial.items()):
                yield [*about, ",".join(curriculum), trial, *metrics, int(source), int(final)]
