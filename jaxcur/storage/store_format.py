"""Each format's tables, and the way from an older one to the current."""

import json
import sqlite3

import numpy as np

from jaxcur.search.store.blocks import Block, cover, from_blob
from jaxcur.search.store.database import APPLICATION_ID, checksum, sealed

FORMAT = 2
_BLOCK = "first_trial INTEGER, trials INTEGER"
_SCORE = "tasks TEXT, summary BLOB, source_steps BLOB"
_BY_TASKS = "PRIMARY KEY (experiment, first_trial, trials, tasks)"
TABLES = {
    1: {
        "experiments": "id INTEGER PRIMARY KEY, key TEXT UNIQUE, outline TEXT",
        "runs": f"experiment INTEGER, {_BLOCK}, tasks TEXT, summary BLOB, curve BLOB, {_BY_TASKS}",
        "curricula": f"experiment INTEGER, {_BLOCK}, {_SCORE}, kept INTEGER, "
        f"kept_in_final INTEGER, {_BY_TASKS}",
    },
    2: {
        "experiments": "id INTEGER PRIMARY KEY, key TEXT UNIQUE, outline TEXT, max_lengths TEXT, "
        "checksum INTEGER",
        "runs": f"key BLOB, {_BLOCK}, goals TEXT, summary BLOB, checksum INTEGER, curve BLOB, "
        "PRIMARY KEY (key, first_trial, trials)",
        "curricula": f"experiment INTEGER, {_BLOCK}, {_SCORE}, remembered INTEGER, "
        "remembered_in_final INTEGER, checksum INTEGER, "
        "PRIMARY KEY (experiment, tasks, first_trial, trials)",
        "agents": f"key BLOB, {_BLOCK}, seconds REAL, bytes INTEGER, signed BLOB, "
        "PRIMARY KEY (key, first_trial, trials)",
        "unfiled_runs": f"experiment INTEGER, {_BLOCK}, tasks TEXT, summary BLOB, "
        "checksum INTEGER, curve BLOB",
    },
}


def version_of(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def create(connection: sqlite3.Connection, version: int = FORMAT) -> None:
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {version}")
    for table, columns in TABLES[version].items():
        connection.execute(f"CREATE TABLE {table} ({columns})")


def upgrade(connection: sqlite3.Connection) -> None:
    """Brings an empty file or an older format up to date, inside the caller's transaction."""
    version = version_of(connection)
    if version == 0:
        create(connection)
    elif version == 1:
        _from_format_1(connection)


def _from_format_1(connection: sqlite3.Connection) -> None:
    """Its runs wait in `unfiled_runs`: only their experiment can say what they depend on."""
    for table in TABLES[1]:
        connection.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    create(connection, 2)
    connection.create_function("checksum", -1, lambda *values: checksum(values))
    columns = "experiment, first_trial, trials, tasks, summary"
    connection.execute(
        f"INSERT INTO unfiled_runs SELECT {columns}, checksum({columns}), curve FROM old_runs"
    )
    connection.execute("CREATE INDEX old_lookup ON old_runs (experiment, tasks)")
    for number, key, outline in connection.execute("SELECT * FROM old_experiments").fetchall():
        _move_experiment(connection, number, key, outline)
    for table in TABLES[1]:
        connection.execute(f"DROP TABLE old_{table}")


def _move_experiment(connection: sqlite3.Connection, number: int, key: str, outline: str) -> None:
    try:
        fields = json.loads(outline)
        final, longest = fields["final"], fields["max_length"]
    except (ValueError, TypeError, KeyError) as error:
        raise sqlite3.DatabaseError(f"experiment {number}: {error}") from None
    lengths = {longest}
    for row in connection.execute("SELECT * FROM old_curricula WHERE experiment = ?", [number]):
        sound = _agrees_with_its_runs(connection, row, final)
        longest = max(longest, len(json.loads(row[3]))) if sound else longest
        seal = checksum(row) if sound else None
        connection.execute(f"INSERT INTO curricula VALUES ({'?, ' * 8}?)", (*row, seal))
    row = sealed(number, key, outline, json.dumps(sorted({*lengths, longest})))
    connection.execute("INSERT INTO experiments VALUES (?, ?, ?, ?, ?)", row)


def _agrees_with_its_runs(connection: sqlite3.Connection, row: tuple, final: str) -> bool:
    """Format 1 has no checksums, but it holds each number twice."""
    number, first, count, tasks, summary, source_steps, remembered, remembered_in_final = row

    def summary_of(names: list[str]) -> np.ndarray:
        query = (
            "SELECT first_trial, trials, summary FROM old_runs WHERE experiment = ? AND tasks = ?"
        )
        rows = connection.execute(query, (number, json.dumps(names)))
        blocks = [Block(range(f, f + n), from_blob(blob, n), None) for f, n, blob in rows]
        return np.hstack([b.summary for b in cover(blocks, range(first, first + count))[0]])

    try:
        names = json.loads(tasks)
        last_run = summary_of([*names[len(names) - remembered_in_final :], final])
        last_source = summary_of(names[-remembered:]) if names else 0
        same = np.array_equal(from_blob(summary, count), last_run, equal_nan=True)
        return same and bool((from_blob(source_steps, count) >= last_source).all())
    except (ValueError, TypeError):
        return False
