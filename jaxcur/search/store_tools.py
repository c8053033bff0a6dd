"""Reads a whole store: as a table, as a CSV file, or into a repaired copy."""

import collections
import contextlib
import dataclasses
import itertools
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from jaxcur.errors import InputError, warn
from jaxcur.experiments.names import TABULATED, file_or_bundled
from jaxcur.files import replacing, write_csv, writing
from jaxcur.search.metrics import METRICS, metrics_of
from jaxcur.search.results.lookup_table import Table
from jaxcur.search.store import Database, Store, is_intact, is_store, peek, require_store
from jaxcur.storage import store_format
from jaxcur.storage.migrations import stores
from jaxcur.storage.store_format import is_sound
from jaxcur.validation import Natural, checked

_COLUMNS = ("experiment", "name", "final", "transfer", "seed", "curriculum", "trial")
_NUMBERS = (*METRICS, "source_steps", "final_steps")


def table_from_store(store: Store, number: int | None, max_length: int | None) -> Table:
    """Takes the greatest length, and then the most trials, that the store has in full.

    Only a `max_length` that the store was run with counts. A search happens to fill the shortest
    lengths, and a table of those alone would give a wrong optimum.
    """
    experiments = store.experiments()
    if number is None and len(experiments) == 1:
        (number,) = experiments
    if number not in experiments:
        listed = [
            f"{n} ({o.name}, {o.transfer}, seed {o.seed})" for n, (o, _) in experiments.items()
        ]
        raise InputError(f"store {store.path}: choose an experiment: {', '.join(listed) or 'none'}")
    info, asked = experiments[number]
    asked = asked if max_length is None else [max_length]
    in_space = set(info.space.names).issuperset  # `evaluate` takes other stages too.
    found = collections.Counter(
        (len(trials), len(curriculum))
        for curriculum, trials, _ in store.scores(number)
        if trials.start == 0 and in_space(curriculum)
    )
    complete = [
        (length, trials)
        for length in asked
        for trials in {trials for trials, _ in found}
        if [found[trials, n] for n in range(length + 1)] == info.space.up_to(length).counts
    ]
    if not complete:
        raise InputError(
            f"store {store.path}: it lacks curricula up to length {min(asked)}; fill it with "
            "`jaxcur exhaust`, or ask for a lower max_length"
        )
    length, count = max(complete)
    if length < max(asked):
        warn(
            f"store {store.path}: the table ends at length {length}, and longer ones may be better"
        )
    rows = (row for row in store.scores(number) if in_space(row[0]))
    scores = (
        (c, score) for c, trials, score in rows if trials == range(count) and len(c) <= length
    )
    return Table.collect(dataclasses.replace(info, max_length=length, trials=count), scores)


@checked
def load_table(
    source: str | os.PathLike[str],
    *,
    experiment: int | None = None,
    max_length: Natural | None = None,
) -> Table:
    """Loads a bundled experiment's table by name, a saved table, or an exhaustive store.

    Args:
      source: A bundled table's name such as "gridworld-12", or the path of a file from
        `Table.save` or of a store that `exhaust` has filled.
      experiment: The number of the experiment, if a store holds several.
      max_length: Cuts a store's table to this length.

    Returns:
      The results of every curriculum.

    Raises:
      InputError: If the source is unknown or damaged, or a store lacks some curricula.
    """
    path = file_or_bundled(source, "table", TABULATED, ".npz")
    if is_store(path):
        with Store(path, create=False) as store:
            return table_from_store(store, experiment, max_length)
    if max_length is not None:
        raise InputError(
            f"max_length: {source} is not a store, and only a store's table can be cut to another "
            "length; leave max_length out"
        )
    return Table.read(path)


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


def repair(store: str | os.PathLike[str], out: str | os.PathLike[str]) -> dict[str, int]:
    """Returns how many runs and curricula the new store has."""
    require_store(Path(store), may_be_new=False)
    if Path(out).exists():
        raise InputError(f"out: {out} exists; name a new file")
    with (
        writing(out),
        replacing(out) as partial,
        peek(Path(store)) as source,
        contextlib.closing(Database(partial)) as database,
        database.transaction(write=True) as target,
    ):
        version = store_format.version_of(source)
        tables = {1: stores.TABLES_OF_FORMAT_1, store_format.FORMAT: store_format.TABLES}.get(
            version
        )
        if not tables:
            raise InputError(f"store {store}: its format, {version}, is unknown")
        store_format.create(target, version, tables)
        for table in tables:
            for row in _readable(source, table):
                with contextlib.suppress(sqlite3.IntegrityError):
                    target.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)
        if version == 1:
            stores.upgrade_from_1(target)
        _drop_unsound(target)
        runs, unfiled, curricula = (
            target.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
            for table in ("runs", "unfiled_runs", "curricula")
        )
    return {"runs": runs + unfiled, "curricula": curricula}


def _readable(source: sqlite3.Connection, table: str) -> Iterator[list[object]]:
    """Skips rows that SQLite cannot read, in steps that grow."""
    last, leap = 0, 1
    while leap < 2**40:
        try:
            for number, *row in source.execute(
                f"SELECT rowid, * FROM {table} WHERE rowid > ?", [last]
            ):
                yield row
                last, leap = (number, 1) if last < number < 2**40 else (last, leap)
            return
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            last = last + leap
            leap = 2 * leap


def _drop_unsound(target: sqlite3.Connection) -> None:
    target.create_function("is_sound", -1, lambda *row: is_sound(row))
    target.create_function("is_intact", 1, is_intact)
    for table in ("experiments", "runs", "unfiled_runs", "curricula"):
        columns = [row[1] for row in target.execute(f"PRAGMA table_info({table})")]
        sealed = ", ".join(columns[: columns.index("checksum") + 1])
        curve = "curve" if "curve" in columns else "NULL"
        target.execute(f"DELETE FROM {table} WHERE NOT (is_sound({sealed}) AND is_intact({curve}))")
    target.execute("DELETE FROM curricula WHERE experiment NOT IN (SELECT id FROM experiments)")
