"""Keeps experiments, runs, curricula and agents in one SQLite file. No JAX.

A row that fails its checksum is never used. Only SQLite may open the file: closing any other handle
on it drops all of this process's locks.
"""

import contextlib
import dataclasses
import io
import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from jaxcur.errors import InputError, TrainingError, warn
from jaxcur.learners.curves import Curve
from jaxcur.search.experiment_info import ExperimentInfo
from jaxcur.search.results.scorer import Score
from jaxcur.search.space import Curriculum
from jaxcur.storage import store_format
from jaxcur.storage.migrations import stores
from jaxcur.storage.pickles import SIGNATURE_BYTES, is_own, signature
from jaxcur.storage.store_format import APPLICATION_ID, from_blob, is_sound, sealed, to_blob

# What SQLite answers when the file's content is at fault, rather than the disk or a lock.
_DAMAGE = ("CORRUPT", "NOTADB", "ERROR", "CONSTRAINT", "MISMATCH", "TOOBIG")

_LARGEST = 500_000_000  # Well within SQLite's limit on a value.
_WHERE = "WHERE key = ? AND first_trial = ? AND trials = ?"


class Block(NamedTuple):
    """A run's results in consecutive trials. A run's blocks may overlap, or leave gaps."""

    trials: range
    summary: np.ndarray  # [SUMMARY, trials] in the final task, else [1, trials] of steps
    curve: Curve | bytes | None  # Packed on its way to or from the store.
    goals: str = ""  # The metrics' settings behind `summary`.

    @property
    def steps(self) -> int:
        return int(self.summary[-1].sum())

    def unpacked(self) -> Curve | None:
        return unpack_curve(self.curve) if isinstance(self.curve, bytes) else self.curve

    def part(self, trials: range) -> "Block":
        if trials == self.trials:
            return self
        rows = slice(trials.start - self.trials.start, trials.stop - self.trials.start)
        curve = self.unpacked()
        curve = curve and Curve(*(x[rows] if np.ndim(x) else x for x in curve))
        return Block(trials, self.summary[:, rows], curve, self.goals)


def cover(blocks: Sequence[Block], trials: range) -> tuple[list[Block], list[range]]:
    """Returns the parts of the blocks that hold `trials`, in order, and the gaps between them."""
    if len(blocks) == 1 and blocks[0].trials == trials:
        return list(blocks), []
    parts = []
    gaps = []
    ordered = sorted(blocks, key=lambda block: block.trials.start)
    for span in _spans(trials):
        at = span.start
        for block in ordered:
            start = max(at, block.trials.start)
            stop = min(span.stop, block.trials.stop)
            if start < stop:
                gaps += [range(at, start)] if at < start else []
                parts.append(block.part(range(start, stop)))
                at = stop
        gaps += [range(at, span.stop)] if at < span.stop else []
    return parts, gaps


def _spans(trials: range) -> Iterable[range]:
    return [trials] if trials.step == 1 else (range(trial, trial + 1) for trial in trials)


def pack_curve(curve: Curve) -> bytes:
    buffer = io.BytesIO()
    for array in (curve.returns, curve.actions, curve.evaluations):
        if array is not None:
            np.save(buffer, array)
    return zlib.compress(buffer.getvalue(), level=1)


def unpack_curve(packed: bytes) -> Curve:
    """Reverses `pack_curve`. Whether a trial diverged is in its summary, and not in its curve."""
    data = zlib.decompress(packed)
    buffer = io.BytesIO(data)
    arrays = []
    while buffer.tell() < len(data):
        arrays.append(np.load(buffer))
    return Curve(*arrays)


def is_intact(packed: bytes | None) -> bool:
    try:
        return packed is None or bool(zlib.decompress(packed))
    except (zlib.error, TypeError):
        return False


def connect(location: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        location, timeout=600, isolation_level=None, check_same_thread=False, uri=True
    )
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.execute("PRAGMA trusted_schema = OFF")
    return connection


def peek(path: Path) -> contextlib.closing[sqlite3.Connection]:
    """Opens any file without locking it or writing to it, even one that is cut short."""
    connection = connect(f"{path.absolute().as_uri()}?immutable=1")
    connection.execute("PRAGMA writable_schema = ON")
    return contextlib.closing(connection)


def is_store(path: Path) -> bool:
    try:
        with peek(path) as connection:
            return connection.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID
    except sqlite3.Error:
        return False


def require_store(path: Path, *, may_be_new: bool) -> None:
    if not path.exists():
        if not (may_be_new and path.parent.is_dir()):
            raise InputError(f"store {path}: no such {'folder' if may_be_new else 'file'}")
    elif not (path.is_file() and ((may_be_new and not path.stat().st_size) or is_store(path))):
        raise InputError(f"store {path}: this is not a jaxcur store, and it is left untouched")


class Database:
    """A connection that threads share. Without a path, its file is temporary."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._lock = threading.RLock()
        try:
            self._connection = connect(path.absolute().as_uri() if path else "")
        except sqlite3.Error as error:
            raise InputError(f"store {path}: {error}") from None

    def close(self) -> None:
        self._connection.close()

    @contextlib.contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Yields the connection. Keep the block short, since other processes cannot write in it."""
        try:
            with self._lock, self._connection:
                self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield self._connection
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorname", "SQLITE_ERROR").split("_")[1] in _DAMAGE:
                raise self.damaged(f"{error!s:.80}") from None
            raise TrainingError(
                f"store {self.path or '(temporary)'}: {error}. What was saved is kept: remove the "
                "cause and run the same command again"
            ) from None

    def damaged(self, what: str) -> InputError:
        return InputError(
            f"store {self.path} is damaged ({what}); to keep what is sound, run: "
            f"jaxcur repair {self.path} --out=NEW_FILE"
        )

    def check_structure(self) -> None:
        """Runs SQLite's own check, since the rows' checksums cannot show that one is lost."""
        assert self.path
        with self.transaction() as connection:
            pages, size = (
                connection.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "page_size")
            )
            if self.path.stat().st_size < pages * size:
                raise self.damaged("it is cut short")
            (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise self.damaged(f"{verdict.splitlines()[-1]:.80}")

    def detach(self) -> None:
        """Goes on with a temporary copy, and leaves the file as it is."""
        copy = connect("")
        with self.transaction() as connection:
            connection.backup(copy)
        self._connection.close()
        self._connection = copy


class AgentStore:
    """Keeps the agents of expensive runs, so that a search that resumes need not train them again.

    An agent can be any object, so it is pickled, and unpickling runs code. Each is therefore signed
    with a secret of this user's, and an agent with another signature is never opened.
    """

    def __init__(self, database: Database, capacity: int) -> None:
        self._database = database
        self.capacity = capacity

    def put(self, key: bytes, trials: range, pickled: bytes, seconds: float) -> None:
        """Stores agents, and makes room by dropping those that save the least time per byte."""
        size = len(pickled) + SIGNATURE_BYTES
        place = key, trials.start, len(trials)
        if size > min(self.capacity, _LARGEST):
            return
        signed = signature(repr(place).encode() + pickled)
        if not signed:
            return
        row = *place, seconds, size, signed + pickled
        with self._database.transaction(write=True) as connection:
            connection.execute("INSERT OR REPLACE INTO agents VALUES (?, ?, ?, ?, ?, ?)", row)
            connection.execute(
                "DELETE FROM agents WHERE rowid IN (SELECT rowid FROM (SELECT rowid, sum(bytes) "
                "OVER (ORDER BY seconds / bytes DESC, rowid DESC) AS total FROM agents) "
                "WHERE total > ?)",
                [self.capacity],
            )

    def get(self, key: bytes, trials: range) -> bytes | None:
        """Returns what `put` was given, unless it is gone, damaged or someone else's."""
        place = key, trials.start, len(trials)
        with self._database.transaction() as connection:
            row = connection.execute(f"SELECT signed FROM agents {_WHERE}", place).fetchone()
        if not (row and isinstance(row[0], bytes)):
            return None
        signed, pickled = row[0][:SIGNATURE_BYTES], row[0][SIGNATURE_BYTES:]
        return pickled if is_own(repr(place).encode() + pickled, signed) else None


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
            number = row[0] if row else last + 1
            lengths = {info.max_length}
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
