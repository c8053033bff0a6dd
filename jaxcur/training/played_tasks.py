"""What `play` runs a policy in: the task of each episode, and the overrides that change it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcur import limits
from jaxcur.envs.domain_keys import own_value
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, NoSuchLevel, unknown
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import overridden
from jaxcur.experiments.settings import TABLES, ExperimentSettings
from jaxcur.experiments.variants import TaskAxis, Variants, read_axes
from jaxcur.tasks.axes import RANGE_POINTS, Ladder
from jaxcur.tasks.family import Family

_TOP_KEYS = {*ExperimentSettings.model_fields, "domain", "max_steps", "tasks"}
_PLAYED_SETTINGS = ("final", "agent.deterministic", "agent.network", "metrics.success")
_TRAINING_KEYS_OF_A_TASK = ("steps", "episodes", "until", "variables")


class PlayedTask(NamedTuple):
    """The task of one episode, with its values on the axes where it is not the final task."""

    task: Task
    values: Mapping[str, Any]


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
      final: The task that is played, or whose variants are.
      episodes: The number of episodes in each row.
      axis, values: As for `play`. Without an axis there is one row.
      draws: If given, each episode draws the other axes under `vary`, alike in all rows.
    """
    if not (axis or draws):
        return {final.name: [PlayedTask(final, {})] * episodes}
    axes = read_axes(final)
    variants = Variants(final, axes)
    rows = _along(final, axes, axis, values) if axis else {final.name: _Point({}, {})}
    varied = [
        task_axis for task_axis in axes if task_axis.table == "vary" and task_axis.key != axis
    ]
    drawn = _drawn(varied, episodes, draws) if draws and varied else [_Point({}, {})]

    def task_at(name: str, row: _Point, draw: _Point) -> PlayedTask:
        task = variants.made(name, {**draw.changes, **row.changes})
        return PlayedTask(task, {**draw.values, **row.values})

    tasks = {}
    for name, row in rows.items():
        # A family leaves out the easier values that have no levels.
        with contextlib.suppress(NoSuchLevel) if axis and not values else contextlib.nullcontext():
            tasks[name] = [task_at(name, row, draw) for draw in drawn] * (episodes // len(drawn))
    return tasks


def _along(
    final: Task, axes: Sequence[TaskAxis], axis: str, values: Sequence[Any] | None
) -> dict[str, _Point]:
    """Returns a point for each value of the axis, by the name of its row in the table."""
    if values:
        final_value = (
            final.max_steps if axis == "max_steps" else own_value(final.domain, final.make, axis)
        )
        chosen = TaskAxis(axis, Ladder(values), final_value)
        labels = list(map(str, values))
    elif axis not in (by_key := {task_axis.key: task_axis for task_axis in axes}):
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
    """Draws points on these axes from the target, as an evaluation in training does."""
    by_key = {task_axis.key: task_axis for task_axis in axes}
    family = Family({task_axis.key: task_axis.axis for task_axis in axes})
    points = []
    for values in family.tasks(family.target.draw(count, rng)):
        changes: dict[str, Any] = {}
        for key, value in values.items():
            # An axis that a choice brings is a plain key of the task.
            changes |= by_key[key].changes(value) if key in by_key else {key: value}
        points.append(_Point(values, changes))
    return points


class PlayOverrides:
    """Sorts the `overrides` of `play` by their effect, so that none is dropped in silence.

    Args:
      overrides: As `play` takes them.
      plays_easier: Whether an axis is played at the values under `easier`.

    Attributes:
      played: The overrides that change what is played. All others concern training alone.
    """

    def __init__(self, overrides: Mapping[str, Any], *, plays_easier: bool) -> None:
        self._overrides = dict(_single_keys(overrides))
        self.played = {
            name: value for name, value in self._overrides.items() if _is_played(name, plays_easier)
        }

    def change(self, key: str) -> bool:
        """Whether any override changes this key of a task, or an entry in that key's table."""
        return any(_task_key(name) == key for name in self._overrides)

    def deterministic(self, asked: bool | None, experiment: Experiment) -> bool | None:
        """Returns whether to take the most likely action, or None to leave that to the policy."""
        if "agent.deterministic" not in self._overrides:
            return asked
        setting = dict(experiment.agent)["deterministic"]
        if asked not in (None, setting):
            raise InputError("agent.deterministic contradicts --deterministic; give one of them")
        return setting

    def refuse_idle(self, experiment: Experiment) -> None:
        """Refuses an override that has no effect on `play`, unless it repeats the present value.

        Args:
          experiment: As loaded with the overrides in `played`.
        """
        if not self._overrides:
            return
        assert experiment.origin
        document = experiment.origin.document
        for name, value in self._overrides.items():
            if name in self.played:
                _refuse_other_task(name, document, experiment.finals[0])
            elif overridden(document, {name: value}, _TOP_KEYS) != document:
                raise InputError(f"{name} has no effect on a saved policy; {_remedy(name)}")


def _single_keys(overrides: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields the overrides, with each whole table split into its keys."""
    for name, value in overrides.items():
        if name in TABLES and isinstance(value, Mapping):
            yield from ((f"{name}.{key}", entry) for key, entry in value.items())
        else:
            # The file's `max_steps` is only a default, which the final task may not use.
            yield "task.max_steps" if name == "max_steps" else name, value


def _parts(name: str) -> list[str]:
    return [part.strip("\"'") for part in name.split(".")]


def _task_key(name: str) -> str | None:
    """Returns the key of a task that an override changes, or None if it is a key of the file."""
    match _parts(name):
        case ["tasks", _, key, *_] | ["task", key, *_]:
            return key
        case [key, *_] if key not in _TOP_KEYS:
            return key
    return None


def _is_played(name: str, plays_easier: bool) -> bool:
    """Whether an override changes what `play` does."""
    key = _task_key(name)
    parts = _parts(name)
    if key == "easier":
        return plays_easier
    if key:
        return key not in _TRAINING_KEYS_OF_A_TASK
    return parts[0] in ("domain", "tasks") or ".".join(parts[:2]) in _PLAYED_SETTINGS


def _refuse_other_task(name: str, document: Mapping[str, Any], final: str) -> None:
    """Raises `InputError` if an override changes a task that is not played."""
    table, *path = _parts(name)
    index = [row["name"] for row in document["tasks"]].index(final)
    if table == "tasks" and path and path[0] not in (final, str(index)):
        raise InputError(
            f"{name} has no effect, since only {final} is played; to play that task, add "
            "--set=final=NAME"
        )


def _remedy(name: str) -> str:
    """Says what to do in place of an override that has no effect."""
    if name == "seed":
        return "for other episodes, give --seed"
    if _task_key(name) == "easier":
        return "to play those values, give --axis with that key alone"
    return "leave it out, or train again with it"
