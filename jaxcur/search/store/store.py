"""Reads and writes experiments, runs and curricula. A row that fails its checksum is never used."""

import dataclasses
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from jaxcur.errors import InputError, warn
from jaxcur.search.experiment_info import ExperimentInfo
from jaxcur.search.results.result import Score
from jaxcur.search.stage import Curriculum
from jaxcur.search.store.blocks import Block, is_intact
from jaxcur.search.store.database import Database, require_store
from jaxcur.storage import store_format
from jaxcur.storage.migrations import stores
from jaxcur.storage.store_format import from_blob, is_sound, sealed, to_blob

_PAGE = 1000  # Rows in one transaction of a long read.
Filed = tuple[bytes, Block]  # With its run's key.


class Registered(NamedTuple):
    info: ExperimentInfo
    max_lengths: list[int]  # Each `max_length` with which the experiment was run.


class Store:
    """The experiments, runs and curricula in one SQLite file.

    Args:
      path: Of the file. Without it, the store is temporary.
      create: Whether the file may be created or upgraded. Otherwise it is only read.
    """

    def __init__(self, path: str | os.PathLike[str] | None, *, create: bool = True) -> None:
        self.path = None if path is None else Path(path)
        if self.path:
            require_store(self.path, may_be_new=create)
        self.database = Database(self.path)
        try:
            self._prepare(in_place=create)
        except BaseException:
            self.close()
            raise

    def _prepare(self, *, in_place: bool) -> None:
        with self.database.transaction() as connection:
            version = store_format.version_of(connection)
        if not 0 <= version <= store_format.FORMAT:
            raise InputError(f"store {self.path}: its format {version} needs a newer jaxcur")
        if version and self.path:
            self.database.check_structure()
        if version < store_format.FORMAT:
            if not in_place:
                self.database.detach()
            with self.database.transaction(write=True) as connection:
                # Another process may have been here first.
                if (version := store_format.version_of(connection)) < store_format.FORMAT:
                    (stores.upgrade_from_1 if version else store_format.create)(connection)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def register(self, key: str, info: ExperimentInfo) -> int:
        """Returns the number of the experiment with this key."""
        with self.database.transaction(write=True) as connection:
            row = connection.execute("SELECT * FROM experiments WHERE key = ?", [key]).fetchone()
            (last,) = connection.execute("SELECT coalesce(max(id), 0) FROM experiments").fetchone()
            number, lengths = row[0] if row else last + 1, {info.max_length}
            if row and is_sound(row):
                first = ExperimentInfo.from_json(row[2])
                kept = {name: getattr(first, name) for name in ("name", "max_length", "trials")}
                info = dataclasses.replace(info, **kept)
                lengths |= set(json.loads(row[3]))
            text = info.to_json()
            _put(
                connection, "experiments", [sealed(number, key, text, json.dumps(sorted(lengths)))]
            )
        return number

    def adopt(
        self, old_key: str, key: str, refile: Callable[[tuple[str, ...], Block], Filed]
    ) -> None:
        """Gives the experiment that format 1 filed under `old_key` today's keys."""
        with self.database.transaction(write=True) as connection:
            query = "SELECT * FROM experiments WHERE key = ?"
            old = connection.execute(query, [old_key]).fetchone()
            if not (old and is_sound(old)):
                return
            rows = connection.execute("SELECT * FROM unfiled_runs WHERE experiment = ?", old[:1])
            for *row, curve in rows:
                if is_sound(row) and is_intact(curve):
                    _, first, count, tasks, summary, _ = row
                    block = Block(range(first, first + count), from_blob(summary, count), curve)
                    _put(connection, "runs", [_run_row(*refile(tuple(json.loads(tasks)), block))])
            connection.execute("DELETE FROM unfiled_runs WHERE experiment = ?", old[:1])
            if not connection.execute(query, [key]).fetchone():
                _put(connection, "experiments", [sealed(old[0], key, *old[2:4])])

    def experiments(self) -> dict[int, Registered]:
        with self.database.transaction() as connection:
            rows = connection.execute("SELECT * FROM experiments ORDER BY id").fetchall()
        for row in rows:
            if not is_sound(row):
                raise self.database.damaged(f"experiment {row[0]}")
        return {
            number: Registered(ExperimentInfo.from_json(info), json.loads(lengths))
            for number, _, info, lengths, _ in rows
        }

    def runs(self, keys: Iterable[bytes], trials: range, *, curves: bool) -> list[list[Block]]:
        """Returns each run's sound blocks that may hold some of `trials`."""
        query = (
            f"SELECT key, first_trial, trials, goals, summary, checksum, "
            f"{'curve' if curves else 'NULL'} FROM runs "
            "WHERE key = ? AND first_trial <= ? AND first_trial + trials > ?"
        )
        bounds = max(trials[0], trials[-1]), min(trials[0], trials[-1])
        with self.database.transaction() as connection:
            found = [connection.execute(query, (key, *bounds)).fetchall() for key in keys]
        return [list(filter(None, map(self._block, rows))) for rows in found]

    def has_any(self, keys: Iterable[bytes]) -> bool:
        """Whether any trial is stored under one of these keys of runs."""
        query = "SELECT 1 FROM runs WHERE key = ?"
        with self.database.transaction() as connection:
            return any(connection.execute(query, [key]).fetchone() for key in keys)

    def _block(self, row: tuple) -> Block | None:
        _, first, count, goals, summary, _, curve = row
        if is_sound(row[:-1]) and is_intact(curve):
            return Block(range(first, first + count), from_blob(summary, count), curve, goals)
        warn(f"store {self.path}: some runs are damaged, and are trained again")
        return None

    def add_runs(self, blocks: Iterable[Filed]) -> None:
        rows = [_run_row(key, block) for key, block in blocks]
        with self.database.transaction(write=True) as connection:
            _put(connection, "runs", rows)

    def add_scores(
        self, experiment: int, trials: range, scores: Mapping[Curriculum, Score]
    ) -> None:
        if trials.step != 1:
            for column, trial in enumerate(trials):
                single = {c: score.of_trial(column) for c, score in scores.items()}
                self.add_scores(experiment, range(trial, trial + 1), single)
            return
        place = experiment, trials.start, len(trials)
        rows = [
            sealed(*place, json.dumps(c), to_blob(s.summary), to_blob(s.source_steps), *s[2:])
            for c, s in scores.items()
        ]
        with self.database.transaction(write=True) as connection:
            _put(connection, "curricula", rows)

    def scores(self, experiment: int) -> Iterator[tuple[Curriculum, range, Score]]:
        """Yields an experiment's curricula, with each one's rows together. It holds no lock."""
        query = (
            "SELECT * FROM curricula WHERE experiment = ? AND (tasks, first_trial, trials) > "
            f"(?, ?, ?) ORDER BY tasks, first_trial, trials LIMIT {_PAGE}"
        )
        after = "", 0, 0
        while True:
            with self.database.transaction() as connection:
                rows = connection.execute(query, (experiment, *after)).fetchall()
            if not rows:
                return
            for row in rows:
                _, first, count, tasks, summary, steps, *remembered, _ = row
                if not is_sound(row):
                    raise self.database.damaged(
                        f"experiment {experiment}, curriculum {tasks!s:.80}"
                    )
                score = Score(from_blob(summary, count), from_blob(steps, count)[0], *remembered)
                yield tuple(json.loads(tasks)), range(first, first + count), score
            after = tasks, first, count


def _run_row(key: bytes, block: Block) -> tuple[object, ...]:
    """The curve has zlib's checksum, so that a summary can be checked without reading it."""
    place = key, block.trials.start, len(block.trials)
    return *sealed(*place, block.goals, to_blob(block.summary)), block.curve


def _put(connection: sqlite3.Connection, table: str, rows: list[tuple[object, ...]]) -> None:
    if rows:
        places = ", ".join("?" * len(rows[0]))
        connection.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({places})", rows)
