"""The tables of a store, and how their values are encoded."""

import sqlite3
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"jxcr")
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
    """Returns a store's format, or 0 for an empty database."""
    return connection.execute("PRAGMA user_version").fetchone()[0]


def create(
    connection: sqlite3.Connection, version: int = FORMAT, tables: Mapping[str, str] = TABLES
) -> None:
    """Makes the empty tables of a store."""
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {version}")
    for table, columns in tables.items():
        connection.execute(f"CREATE TABLE {table} ({columns})")


def checksum(values: Sequence[object]) -> int:
    """Returns a CRC of a row's values, which may be of any type if the row is damaged."""
    total = 0
    for value in values:
        total = zlib.crc32(value if isinstance(value, bytes) else repr(value).encode(), total)
    return total


def sealed(*values: object) -> tuple[object, ...]:
    """Returns a row of these values, with their checksum as its last column."""
    return (*values, checksum(values))


def is_sound(row: Sequence[object]) -> bool:
    """Whether a row from `sealed` still matches its checksum."""
    return checksum(row[:-1]) == row[-1]


def to_blob(array: np.ndarray) -> bytes:
    """Encodes an array of [values, trials] as little-endian float64."""
    return array.astype("<f8").tobytes()


def from_blob(blob: bytes, trials: int) -> np.ndarray:
    """Decodes `to_blob`'s bytes as an array of [values, trials]."""
    return np.frombuffer(blob, "<f8").reshape(-1, trials)
