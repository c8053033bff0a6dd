"""The tables of a store, and how their values are encoded."""

import sqlite3
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

FORMAT = 2
_BLOCK = "first_trial INTEGER, trials INTEGER"
TABLES = {
    "experiments": "id INTEGER PRIMARY KEY, key TEXT UNIQUE, outline TEXT, max_lengths TEXT, "
    "checksum INTEGER",
    "runs": f"key BLOB, {_BLOCK}, goals TEXT, summary BLOB, checksum INTEGER, curve BLOB, "
    "PRIMARY KEY (key, first_trial, trials)",
    "curricula": f"experiment INTEGER, {_BLOCK}, tasks TEXT, summary BLOB, source_steps BLOB, "
    "remembered INTEGER, remembered_in_final INTEGER, checksum INTEGER, "
    "PRIMARY KEY (experiment, tasks, first_trial, trials)",
    "agents": f"key BLOB, {_BLOCK}, seconds REAL, bytes INTEGER, signed BLOB, "
    "PRIMARY KEY (key, first_trial, trials)",
    "unfiled_runs": f"experiment INTEGER, {_BLOCK}, tasks TEXT, summary BLOB, "
    "checksum INTEGER, curve BLOB",
}


def version_of(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def create(
    connection: sqlite3.Connection, version: int = FORMAT, tables: Mapping[str, str] = TABLES
) -> None:
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {version}")
    for table, columns in tables.items():
        connection.execute(f"CREATE TABLE {table} ({columns})")


APPLICATION_ID = int.from_bytes(b"jxcr")


def checksum(values: Sequence[object]) -> int:
    """Takes whatever a damaged row may hold."""
    total = 0
    for value in values:
        total = zlib.crc32(value if isinstance(value, bytes) else repr(value).encode(), total)
    return total


def sealed(*values: object) -> tuple[object, ...]:
    return (*values, checksum(values))


def is_sound(row: Sequence[object]) -> bool:
    """Checks a row from `sealed`."""
    return checksum(row[:-1]) == row[-1]


def to_blob(array: np.ndarray) -> bytes:
    return array.astype("<f8").tobytes()


def from_blob(blob: bytes, trials: int) -> np.ndarray:
    return np.frombuffer(blob, "<f8").reshape(-1, trials)
