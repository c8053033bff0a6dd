"""The tasks that `play` runs a policy in: one for each episode of each row of its table."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcur import limits
from jaxcur.envs.domain_keys import own_value
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, NoSuchLevel, unknown
from jaxcur.experiments.variants import TaskAxis, Variants, read_axes
from jaxcur.tasks.axes import RANGE_POINTS, Ladder
from jaxcur.tasks.family import Family


class PlayedTask(NamedTuple):
    task: Task
    values: Mapping[str, Any]  # On the axes where it is not the final task.


class _Point(NamedTuple):
    """Values on some axes, and the changes to the final task's keys that they stand for."""

    values: Mapping[str, Any]
    changes: Mapping[str, Any]


def played_tasks(
    final: Task,
    episodes: int,
    *,
    axis: str | None,
    values: Sequence[Any] | None,
    draws: np.random.Generator | None,
) -> dict[str, list[PlayedTask]]:
    """Returns each row's task in each episode. Keys that no argument changes keep their values.

    Args:
      axis, values: As for `play`. Without an axis there is one row.
      draws: If given, each episode draws the other axes under `vary`, alike in all rows.
    """
    if not (axis or draws):
        return {final.name: [PlayedTask(final, {})] * episodes}
    axes = read_axes(final)
    variants = Variants(final, axes)
    rows = _along(final, axes, axis, values) if axis else {final.name: _Point({}, {})}
    varied = [each for each in axes if each.table == "vary" and each.key != axis]
    drawn = _drawn(varied, episodes, draws) if draws and varied else [_Point({}, {})]

    def task_at(name: str, row: _Point, own: _Point) -> PlayedTask:
        task = variants.made(name, {**own.changes, **row.changes})
        return PlayedTask(task, {**own.values, **row.values})

    tasks = {}
    for name, row in rows.items():
        # A family leaves out the easier values that have no levels.
        with contextlib.suppress(NoSuchLevel) if axis and not values else contextlib.nullcontext():
            tasks[name] = [task_at(name, row, own) for own in drawn] * (episodes // len(drawn))
    return tasks


def _along(
    final: Task, axes: Sequence[TaskAxis], axis: str, values: Sequence[Any] | None
) -> dict[str, _Point]:
    if values:
        own = final.max_steps if axis == "max_steps" else own_value(final.domain, final.make, axis)
        chosen, labels = TaskAxis(axis, Ladder(values), own), list(map(str, values))
    elif axis not in (by_key := {each.key: each for each in axes}):
        hint = unknown("axis", axis, by_key) if axes else f"{final.name} has no axes"
        raise InputError(f"{hint}; or give its values, as in --axis={axis}=[1,2]")
    else:
        chosen = by_key[axis].on_points(RANGE_POINTS) if by_key[axis].is_whole else by_key[axis]
        limits.enforce(len(chosen.axis), limits.TASKS, f"values of {axis}", "give some of them")
        labels = chosen.axis.labels(np.arange(len(chosen.axis)))
    return {
        f"{axis}={name}": _Point({axis: value}, chosen.changes(value))
        for name, value in zip(labels, chosen.axis.at(np.arange(len(labels))), strict=True)
    }


def _drawn(axes: Sequence[TaskAxis], count: int, rng: np.random.Generator) -> list[_Point]:
    """Draws from the target, as an evaluation in training does."""
    by_key = {each.key: each for each in axes}
    family = Family({each.key: each.axis for each in axes})
    points = []
    for values in family.tasks(family.target.draw(count, rng)):
        changes: dict[str, Any] = {}
        for key, value in values.items():
            # An axis that a choice brings is a plain key of the task.
            changes |= by_key[key].changes(value) if key in by_key else {key: value}
        points.append(_Point(values, changes))
    return points
