"""Reads a final task's `easier` table as the axes of a family."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcur import limits
from jaxcur.envs.task import Task
from jaxcur.envs.variants import own_value
from jaxcur.errors import InputError, located, unknown, warn
from jaxcur.tasks.family import RANGE_POINTS, Range, is_number

_TABLES = ("options", "attributes")
_OF_THE_TASK = ("name", "episodes", "steps", "until", "variables", "easier")


class TaskAxis(NamedTuple):
    name: str
    values: Range | list[Any]  # With the final task's last.
    changes: list[dict[str, Any]]  # To the task's keys, for each value. The last has none.


def read_axes(task: Task) -> list[TaskAxis]:
    given = dict(_flattened(task.easier or {}))
    ranges = [name for name, values in given.items() if isinstance(values, Mapping | Range)]
    axes = {}
    for name in sorted(given, key=ranges.__contains__):
        with located(name):
            if name in _OF_THE_TASK:
                raise InputError("an axis is a key of the domain, or max_steps")
            own = task.max_steps if name == "max_steps" else own_value(task.domain, task.make, name)
            if name not in ranges:
                axes[name] = _listed(task, name, given[name], own)
                continue
            # Ranges share what the lists leave of the limit on tasks.
            room = limits.TASKS / math.prod(len(axis.changes) for axis in axes.values())
            points = int(np.clip(room ** (1 / (len(given) - len(axes))), 2, RANGE_POINTS))
            axes[name] = _ranged(task, name, given[name], own, points)
    size = math.prod(len(axis.changes) for axis in axes.values())
    limits.enforce(size, limits.TASKS, "tasks in a family", "use fewer values, or jaxcur.Teacher")
    return [axes[name] for name in given]


def _flattened(easier: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads `options.x = [...]` as a table."""
    for name, values in easier.items():
        if name in _TABLES and isinstance(values, Mapping):
            yield from ((f"{name}.{key}", each) for key, each in values.items())
        else:
            yield name, values


def _listed(task: Task, name: str, given: Any, own: Any) -> TaskAxis:
    given = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(given, list | tuple | range) or not len(given):
        raise InputError(f"should be a list of easier values, or a range, not {given!r:.60}")
    limits.enforce(len(given), limits.TASKS, "values", "use fewer, or a range")
    values: list[Any] = list(given)
    if all(isinstance(value, Mapping) for value in values) and own is None and name not in _TABLES:
        changes = [dict(_flattened(value)) for value in values]
        final = {key: own_value(task.domain, task.make, key) for key in changes[-1]}
        values, changes = [v for v in values if v != final], [c for c in changes if c != final]
        return TaskAxis(name, [*values, final], [*changes, {}])
    values = values[:-1] if own is not None and values[-1] == own else values
    if not values or own in values:
        raise InputError(f"the task's own value, {own!r:.40}, ends the axis; list only easier ones")
    if len(values) > 1 and all(map(is_number, [*values, own])):
        steps = np.sign(np.diff([*values, own]))
        if (steps[:-1] == -steps[-1]).all():
            warn(
                f"task {task.name!r}: easier: {name} moves away from the task's own {own:g}, as if "
                "it were listed hardest first"
            )
    return TaskAxis(name, [*values, own], [*({name: value} for value in values), {}])


def _ranged(task: Task, name: str, given: Any, own: Any, points: int) -> TaskAxis:
    if isinstance(given, Range):
        given = {"from": given.easiest, "to": given.final}
    for key in given.keys() - {"from", "to"}:
        raise unknown("key", key, ["from", "to"])
    first, last = given.get("from"), given.get("to", own)
    span = Range(first, last, points)
    if isinstance(own, int | float) and not math.isclose(own, last, rel_tol=1e-6):
        raise InputError(
            f"a range ends at the final task's value, which is {own:g} and not {last:g}"
        )
    values = span.at(np.arange(points))
    if all(isinstance(x, int) for x in (first, last)) and not isinstance(own, float):
        return _listed(task, name, list(dict.fromkeys(map(round, values))), last)
    return TaskAxis(name, span, [*({name: value} for value in values[:-1]), {}])
