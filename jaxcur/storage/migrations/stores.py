"""Stores of earlier releases.

Format 1 filed all of an experiment's runs under one key, and had no checksums. In format 2, a run
once had another key if the program happened to have imported gymnax. That affected each task with
an id that gymnax has too, such as Gymnasium's Pendulum-v1.
"""

import hashlib
import json
import sqlite3
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pydantic

from jaxcur.storage.migrations.defaults import without_defaults
from jaxcur.storage.names import stored_name
from jaxcur.storage.store_format import checksum, create, from_blob, sealed

_BLOCK = "experiment INTEGER, first_trial INTEGER, trials INTEGER, tasks TEXT, summary BLOB"
_BY_TASKS = "PRIMARY KEY (experiment, first_trial, trials, tasks)"
TABLES_OF_FORMAT_1 = {
    "experiments": "id INTEGER PRIMARY KEY, key TEXT UNIQUE, outline TEXT",
    "runs": f"{_BLOCK}, curve BLOB, {_BY_TASKS}",
    "curricula": f"{_BLOCK}, source_steps BLOB, kept INTEGER, kept_in_final INTEGER, {_BY_TASKS}",
}
_HASHED = {
    "Task": ["name", "domain", "episodes", "max_steps", "variables"],
    "GridWorld": ["cells", "size", "start", "treasure", "rewards", "hazards", "fire_slots", "slip"],
    "BlockDude": ["cells", "size", "start", "exit", "ground", "edges"],
    "DudeState": ["position", "facing", "holding", "blocks"],
    "MountainCar": ["power", "gravity", "goal"],
}


def upgrade_from_1(connection: sqlite3.Connection) -> None:
    """Converts a store of format 1 in place.

    Its runs wait in `unfiled_runs`, since only their experiment can say what they depend on.
    """
    for table in TABLES_OF_FORMAT_1:
        connection.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    create(connection)
    connection.create_function("checksum", -1, lambda *values: checksum(values))
    columns = "experiment, first_trial, trials, tasks, summary"
    connection.execute(
        f"INSERT INTO unfiled_runs SELECT {columns}, checksum({columns}), curve FROM old_runs"
    )
    connection.execute("CREATE INDEX old_lookup ON old_runs (experiment, tasks)")
    for number, key, outline in connection.execute("SELECT * FROM old_experiments").fetchall():
        _move_experiment(connection, number, key, outline)
    for table in TABLES_OF_FORMAT_1:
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
    """Checks a curriculum's row against its runs' rows, since format 1 has no checksums."""
    number, first, count, tasks, summary, source_steps, remembered, remembered_in_final = row

    def summary_of(names: list[str]) -> np.ndarray:
        query = (
            "SELECT first_trial, trials, summary FROM old_runs WHERE experiment = ? AND tasks = ?"
        )
        rows = connection.execute(query, (number, json.dumps(names)))
        found = {
            f + i: column for f, n, blob in rows for i, column in enumerate(from_blob(blob, n).T)
        }
        return np.column_stack([found[trial] for trial in range(first, first + count)])

    try:
        names = json.loads(tasks)
        last_run = summary_of([*names[len(names) - remembered_in_final :], final])
        last_source = summary_of(names[-remembered:]) if names else 0
        same = np.array_equal(from_blob(summary, count), last_run, equal_nan=True)
        return same and bool((from_blob(source_steps, count) >= last_source).all())
    except (ValueError, TypeError, KeyError):
        return False


def key_in_format_1(planner: Any, learner_version: int) -> str | None:
    """Returns the experiment's key in format 1, or None if that key missed something relevant."""
    experiment = planner.experiment
    kinds = {stored_name(type(x)) for task in experiment.tasks for x in (task, task.domain)}
    if experiment.learner or experiment.test or not kinds <= _HASHED.keys():
        return None
    if not planner.space.is_plain or any(planner.plan(n).in_phases for n in experiment.by_name):
        return None
    evaluation = planner.evaluation_in_episodes(experiment.by_name[experiment.finals[0]])
    if evaluation.episodes != experiment.metrics.evaluation_episodes:
        return None  # Its runs were evaluated on one episode, although the task has chance in it.
    parts = [learner_version, experiment.tasks, experiment.final]
    parts += [experiment.seed, experiment.metrics, experiment.agent, experiment.transfer]
    return hashlib.sha256(b"".join(b"%d:%s" % (len(t), t) for t in _tokens(parts))).hexdigest()


def _tokens(value: object) -> Iterator[bytes]:
    parts: list[object]
    if (kind := stored_name(type(value))) in _HASHED:
        parts = [[kind], *(getattr(value, name) for name in _HASHED[kind])]
    elif isinstance(value, np.ndarray | np.generic):
        parts = [value.dtype.str, value.shape, value.tobytes()]
    elif isinstance(value, pydantic.BaseModel):
        parts = [*sorted(without_defaults(value).items())]
    elif isinstance(value, list | tuple | dict):
        parts = list(value.items() if isinstance(value, dict) else value)
    else:
        yield repr(value).encode()
        return
    yield b"(%d" % len(parts)
    for part in parts:
        yield from _tokens(part)


def keys_in_use(keys: Any, has_any: Callable[[Sequence[bytes]], bool]) -> Any:
    """Returns the earlier keys if a store holds results under them, and otherwise `keys`.

    Args:
      keys: The experiment's `StoreKeys`.
      has_any: Says whether the store has a run under any of some keys.
    """
    if keys.with_gymnax or not keys.is_lasting or "gymnax" not in sys.modules:
        return keys
    earlier = keys.counting_gymnax()
    first_stages = [(stage,) for stage in keys.inputs.stages]
    differing = set(map(earlier.key_of, first_stages)) - set(map(keys.key_of, first_stages))
    return earlier if differing and has_any(list(differing)) else keys
