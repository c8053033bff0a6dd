"""Results in one SQLite file. docs/store.md describes the format."""

import contextlib
import dataclasses
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcur.curricula.run import Run
from jaxcur.curricula.stage import Curriculum
from jaxcur.errors import InputError, TrainingError
from jaxcur.results.outline import Outline
from jaxcur.results.result import Score

FORMAT = 1
_APPLICATION_ID = b"jxcr"
_SCHEMA = f"""
BEGIN IMMEDIATE;
PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)};
PRAGMA user_version = {FORMAT};
CREATE TABLE IF NOT EXISTS experiments (id INTEGER PRIMARY KEY, key TEXT UNIQUE, outline TEXT);
CREATE TABLE IF NOT EXISTS runs (
    experiment INTEGER, first_trial INTEGER, trials INTEGER, tasks TEXT, summary BLOB, curve BLOB,
    PRIMARY KEY (experiment, first_trial, trials, tasks));
CREATE TABLE IF NOT EXISTS curricula (
    experiment INTEGER, first_trial INTEGER, trials INTEGER, tasks TEXT, summary BLOB,
    source_steps BLOB, kept INTEGER, kept_in_final INTEGER,
    PRIMARY KEY (experiment, first_trial, trials, tasks));
COMMIT;
"""
_WHERE = "experiment = ? AND first_trial = ? AND trials = ? AND tasks = ?"


class Row(NamedTuple):
    """One run's results."""

    summary: np.ndarray  # [SUMMARY, trials] in the final task, else [1, trials] of steps
    curve: bytes | None

    @property
    def steps(self) -> int:
        return int(self.summary[-1].sum())


class Store:
    """Without a path, a temporary file that SQLite deletes. Each write is one transaction."""

    def __init__(self, path: str | os.PathLike[str] | None, *, create: bool = True) -> None:
        self.path = None if path is None else Path(path)
        is_new = self.path is None or _is_new(self.path, create)
        try:
            location = "" if self.path is None else self.path.absolute()
            self._database = sqlite3.connect(location, timeout=600, check_same_thread=False)
            # A file that was cut off while it was created is empty again after this read.
            version = self._database.execute("PRAGMA user_version").fetchone()[0]
            if is_new or version == 0:
                self._database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise InputError(f"store {path}: {error}") from None
        if version > FORMAT:
            raise InputError(f"store {path}: its format {version} needs a newer jaxcur")

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.Error as error:
            raise TrainingError(
                f"store {self.path or '(temporary)'}: {error}. What was saved is kept: remove the "
                "cause and run the same command again"
            ) from None

    def close(self) -> None:
        self._database.close()

    def register(self, key: str, outline: Outline) -> int:
        """Returns the number of the experiment with this key."""
        with self._transaction() as database:
            text = json.dumps(dataclasses.asdict(outline))
            database.execute("INSERT OR IGNORE INTO experiments VALUES (NULL, ?, ?)", (key, text))
            return database.execute("SELECT id FROM experiments WHERE key = ?", [key]).fetchone()[0]

    def experiments(self) -> dict[int, Outline]:
        with self._transaction() as database:
            rows = database.execute("SELECT id, outline FROM experiments ORDER BY id").fetchall()
        return {number: Outline.from_json(json.loads(text)) for number, text in rows}

    def runs(self, experiment: int, runs: Iterable[Run], *, curves: bool) -> dict[Run, Row]:
        """Returns the rows of those `(trials, names)` that are stored."""
        query = f"SELECT summary, {'curve' if curves else 'NULL'} FROM runs WHERE {_WHERE}"
        with self._transaction() as database:
            found = {
                run: database.execute(query, _key(experiment, *run)).fetchone() for run in runs
            }
        return {run: Row(_array(row[0], len(run[0])), row[1]) for run, row in found.items() if row}

    def add_runs(self, experiment: int, rows: Mapping[Run, Row]) -> None:
        records = [(*_key(experiment, *run), _blob(r.summary), r.curve) for run, r in rows.items()]
        with self._transaction() as database:
            database.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?)", records)

    def add_scores(
        self, experiment: int, trials: range, scores: Mapping[Curriculum, Score]
    ) -> None:
        records = [
            (*_key(experiment, trials, c), _blob(s.summary), _blob(s.source_steps), *s[2:])
            for c, s in scores.items()
        ]
        with self._transaction() as database:
            statement = "INSERT OR IGNORE INTO curricula VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            database.executemany(statement, records)

    def scores(self, experiment: int) -> Iterator[tuple[Curriculum, range, Score]]:
        """Yields an experiment's curricula, with each one's rows together."""
        query = "SELECT * FROM curricula WHERE experiment = ? ORDER BY tasks, first_trial, trials"
        with self._transaction() as database:
            for _, first, count, tasks, summary, steps, *kept in database.execute(
                query, [experiment]
            ):
                score = Score(_array(summary, count), _array(steps, count)[0], *kept)
                yield tuple(json.loads(tasks)), range(first, first + count), score


def _is_new(path: Path, create: bool) -> bool:
    """Reads the header without SQLite, which may write to another program's database."""
    try:
        with path.open("rb") as file:
            header = file.read(72)
    except FileNotFoundError:
        if create and path.parent.is_dir():
            return True
        raise InputError(f"store {path}: no such {'folder' if create else 'file'}") from None
    except OSError as error:
        raise InputError(f"store {path}: {error.strerror}") from None
    if header[68:] != _APPLICATION_ID and (header or not create):
        raise InputError(f"store {path}: this is not a jaxcur store, and it is left untouched")
    return not header


def _key(experiment: int, trials: range, names: tuple[str, ...]) -> tuple[int, int, int, str]:
    return experiment, trials.start, len(trials), json.dumps(names)


def _blob(array: np.ndarray) -> bytes:
    return array.astype("<f8").tobytes()


def _array(blob: bytes, trials: int) -> np.ndarray:
    return np.frombuffer(blob, "<f8").reshape(-1, trials)
