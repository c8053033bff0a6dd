"""Reads a final task's `easier` and `vary` tables as axes, and makes the variants along them.

A variant is refused if one agent could not play both it and the final task.
"""

import dataclasses
import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur import limits
from jaxcur.arguments import named_parameters
from jaxcur.envs.built_in import BuiltInDomain, LibraryDomain, spec_of
from jaxcur.envs.domain_keys import key_for_draws, own_value, variant
from jaxcur.envs.protocol import Domain
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, NoSuchLevel, ResultWarning, located, unknown, warn
from jaxcur.files import read_bytes
from jaxcur.tasks.axes import Choice, Items, Ladder, Range, Scatter, Spread
from jaxcur.tasks.buffer import received
from jaxcur.tasks.values import Axis, is_number, label

_TABLES = ("options", "attributes")
_OF_THE_TASK = ("name", "episodes", "steps", "until", "variables", "easier", "vary")
_OF_A_SPREAD = ("low", "high", "start", "log", "scale")
_OF_AN_AXIS = {"from", "to", "values", "weights", "items", "features", *_OF_A_SPREAD}
_SWITCHES = ("scale", "offset", "each")  # Of a spread.

STAGES_IN_A_RUN = 5  # In a search, a variant is trained for this part of the final task's length.
Place = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class TaskAxis:
    """One entry of a task's `easier` or `vary` table: a key, and the values that it takes."""

    key: str
    axis: Axis
    own: Any = None  # The task's own value, which needs no change.
    factor: Any = None  # If it is set, the axis's values multiply this.
    offset: Any = None  # If it is set, it is added to that product.
    draws_key: str | None = None  # For a `Scatter`, the task's key that takes the draws' ends.
    of_tables: bool = False  # Whether each value has several keys, which move together.
    is_whole: bool = False  # For a range, whether it stands for a list of whole numbers.

    @property
    def table(self) -> str:
        """The name of the table that the axis comes from."""
        return "easier" if self.axis.is_ordered and not self.draws_key else "vary"

    @property
    def changed_key(self) -> str:
        """The task's key that receives the axis's values, unless those values are tables."""
        return self.draws_key or self.key

    def changes(self, value: Any) -> dict[str, Any]:
        """Returns the changes to the task's keys that give this axis the value."""
        if type(value) is type(self.own) and value == self.own:
            return {}
        if self.factor is not None:
            value = received(self.axis, np.asarray(value), self.factor, self.offset).tolist()
        return dict(_entries(value)) if self.of_tables else {self.changed_key: value}

    def on_points(self, points: int) -> "TaskAxis":
        """Returns a range as so many evenly spaced values, for a range that has to be listed."""
        assert isinstance(self.axis, Range)
        span = dataclasses.replace(self.axis, points=points)
        if not self.is_whole:
            return dataclasses.replace(self, axis=span)
        values = dict.fromkeys(map(round, span.at(np.arange(points))))
        return TaskAxis(self.key, Ladder(values.keys()), span.final)


def read_axes(task: Task) -> list[TaskAxis]:
    """Returns the axes of a task's `easier` table, and then those of its `vary` table."""
    axes: dict[str, TaskAxis] = {}
    for table, read in [("easier", _easier), ("vary", _varied)]:
        for key, entry in _flattened(getattr(task, table) or {}):
            with located(f"{table}: {key}"):
                if key in _OF_THE_TASK:
                    raise InputError(
                        "this setting of the task cannot vary; an axis is a key of the domain, or "
                        "max_steps"
                    )
                if key in axes:
                    raise InputError(
                        "it is an axis already; give each key once, under either `easier` or `vary`"
                    )
                final_value = (
                    task.max_steps if key == "max_steps" else own_value(task.domain, task.make, key)
                )
                axes[key] = read(task, key, entry, final_value)
    limits.enforce(len(axes), limits.FAMILY_AXES, "axes", "move some together, as tables")
    if isinstance(task.domain, LibraryDomain) and not task.make:
        task.domain.check_together([axis.changed_key for axis in axes.values()])
    return list(axes.values())


def _flattened(axes: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each axis with its dotted name, since TOML reads `a.b = [...]` as nested tables."""
    for name, entry in axes.items():
        is_outer = not prefix and name in (*_TABLES, "wrappers")
        is_path = is_outer or (prefix + name).startswith(("attributes.", "wrappers."))
        if is_path and isinstance(entry, Mapping) and (is_outer or not entry.keys() & _OF_AN_AXIS):
            yield from _flattened(entry, f"{prefix}{name}.")
        else:
            yield prefix + name, entry


def _entries(keys: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in keys.items():
        if name in _TABLES and isinstance(value, Mapping):
            yield from ((f"{name}.{key}", inner) for key, inner in value.items())
        else:
            yield name, value


def _values(entry: Any, expected: str) -> list[Any]:
    entry = entry.tolist() if hasattr(entry, "tolist") else entry
    if not isinstance(entry, list | tuple | range) or not len(entry):
        raise InputError(f"should be {expected}, not {entry!r:.60}")
    limits.enforce(len(entry), limits.TASKS, "values", "use fewer, or a range")
    return list(entry)


def _are_tables(key: str, values: list[Any], final_value: Any) -> bool:
    return (
        all(isinstance(value, Mapping) for value in values)
        and final_value is None
        and key not in _TABLES
    )


def _easier(task: Task, key: str, entry: Any, final_value: Any) -> TaskAxis:
    if isinstance(entry, Choice | Spread | Items) or (
        isinstance(entry, Mapping) and "low" in entry
    ):
        raise InputError(
            "an axis under `easier` leads to one final value; a choice, a spread from low to "
            "high, or a set of items belongs under `vary`"
        )
    if isinstance(entry, Mapping | Range):
        return _ranged(key, entry, final_value)
    values = _values(entry, "a list of easier values, or a range")
    if _are_tables(key, values, final_value):
        final = {name: own_value(task.domain, task.make, name) for name, _ in _entries(values[-1])}
        easier = [value for value in values if dict(_entries(value)) != final]
        return TaskAxis(key, Ladder([*easier, final]), final, of_tables=True)
    values = values[:-1] if final_value is not None and values[-1] == final_value else values
    if not values or final_value in values:
        raise InputError(
            f"the task's own value, {final_value!r:.40}, ends the axis; list only easier ones, "
            "and at least one"
        )
    if len(values) > 1 and all(map(is_number, [*values, final_value])):
        steps = np.sign(np.diff([*values, final_value]))
        if (steps[:-1] == -steps[-1]).all():
            warn(
                f"task {task.name!r}: easier: {key} moves away from the task's own "
                f"{final_value:g}, as if it were listed hardest first"
            )
    return TaskAxis(key, ladder := Ladder([*values, final_value]), ladder[-1])


def _ranged(key: str, entry: Any, final_value: Any) -> TaskAxis:
    if isinstance(entry, Range):
        entry = {"from": entry.easiest, "to": entry.final}
    _check_keys(entry, "from", "to")
    span = Range(entry.get("from"), entry.get("to", final_value))
    if isinstance(final_value, int | float) and not math.isclose(
        final_value, span.final, rel_tol=1e-6
    ):
        raise InputError(
            f"a range ends at the final task's value, which is {final_value:g} and not "
            f"{span.final:g}"
        )
    return TaskAxis(key, span, float(span.final), is_whole=_is_whole(span.ends, final_value))


def _is_whole(ends: tuple[float, float], final_value: Any) -> bool:
    return all(isinstance(end, int) for end in ends) and not isinstance(final_value, float | list)


def _varied(task: Task, key: str, entry: Any, final_value: Any) -> TaskAxis:
    if isinstance(entry, Range) or (isinstance(entry, Mapping) and entry.keys() & {"from", "to"}):
        raise InputError(
            "a range with `from` and `to` belongs under `easier`; under `vary`, give low and high"
        )
    if isinstance(entry, Mapping) and entry.keys() & _OF_A_SPREAD:
        return _spread(task, key, entry, final_value)
    if isinstance(entry, Mapping) and entry.keys() & {"items", "features"}:
        _check_keys(entry, "items", "features")
        entry = Items(entry.get("items", 0), _features(entry.get("features")))
    elif isinstance(entry, Mapping) and entry.keys() & {"values", "weights"}:
        _check_keys(entry, "values", "weights")
        entry = Choice(entry.get("values", ()), entry.get("weights"))
    elif isinstance(entry, Mapping):
        entry = Choice(entry)
    elif not isinstance(entry, Axis):
        entry = Choice(_values(entry, "a list of values, or a table with low and high"))
    if not isinstance(entry, Choice):
        return TaskAxis(key, entry, final_value)
    listed = next((value for value in entry.values if value == final_value), math.nan)
    return TaskAxis(key, entry, listed, of_tables=_are_tables(key, entry.values, final_value))


def _spread(task: Task, key: str, entry: Mapping[str, Any], final_value: Any) -> TaskAxis:
    _check_keys(entry, *dict.fromkeys([*_OF_A_SPREAD, *_SWITCHES]))
    ends: Any = entry.get("low"), entry.get("high")
    spread = Spread(ends[0], ends[1], entry.get("start"), entry.get("log", False))
    scales, offsets, draws_each = (_switch(entry, name) for name in _SWITCHES)
    if offsets and (scales or spread.log):
        raise InputError(
            f"an offset cannot have {'scale' if scales else 'log'} too; remove one of the two"
        )
    # `unchanged` is the value on the axis that leaves the task as it is.
    numbers = _as_numbers(final_value)
    factor = None
    offset = None
    unchanged = final_value
    if scales:
        if numbers is None or not numbers.any():
            raise InputError(
                f"scale multiplies the task's own value, and that is {final_value!r:.40}; scale "
                "needs a number other than 0, so remove scale and give the values themselves"
            )
        factor = numbers
        unchanged = 1.0
    elif offsets:
        if numbers is None:
            raise InputError(
                f"offset adds to the task's own value, and that is {final_value!r:.40}; offset "
                "needs a number, so remove offset and give the values themselves"
            )
        factor = np.ones_like(numbers)
        offset = numbers
        unchanged = 0.0
    elif (
        _is_whole(ends, final_value)
        and isinstance(final_value, int)
        and not (spread.log or draws_each)
    ):
        return TaskAxis(key, Choice(_values(range(ends[0], ends[1] + 1), "")), final_value)
    if "start" not in entry and is_number(unchanged):
        spread = dataclasses.replace(spread, start=min(max(unchanged, spread.low), spread.high))
    if not draws_each:
        return TaskAxis(key, spread, unchanged, factor, offset)
    draws_key = key_for_draws(task.domain, task.make, key, log=spread.log)
    if numbers is None or not numbers.ndim:
        raise InputError(
            f"`each = true` draws the elements of an array, and the task has "
            f"{final_value!r:.40}, which is not an array of numbers; remove `each`"
        )
    factor = np.ones_like(numbers) if factor is None else factor
    unchanged_width = 0.0 if is_number(unchanged) and spread.start == unchanged else math.nan
    return TaskAxis(key, Scatter(spread=spread), unchanged_width, factor, offset, draws_key)


def _switch(entry: Mapping[str, Any], name: str) -> bool:
    if not isinstance(is_on := entry.get(name, False), bool):
        raise InputError(f"{name} should be true or false, not {is_on!r:.40}")
    return is_on


def _as_numbers(value: Any) -> np.ndarray | None:
    """Returns None unless the value is a number or an array of numbers."""
    try:
        array = np.asarray(value)
    except ValueError:  # Lists may differ in length.
        return None
    return array.astype(float) if array.dtype.kind in "iuf" else None


def _features(features: Any) -> Any:
    if not isinstance(features, str):
        return features
    try:
        return np.load(io.BytesIO(read_bytes(features)))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"features: {features} is no array from numpy.save: {error}") from None


def _check_keys(entry: Mapping[str, Any], *known: str) -> None:
    for key in entry.keys() - set(known):
        raise unknown("key", key, known)


class Variants:
    """Makes the variants of one final task."""

    def __init__(self, final: Task, axes: Sequence[TaskAxis]) -> None:
        self.final = final
        self._limit = _chosen_limit(final)
        # A user's `make` gets a value for every axis, since it may have no defaults.
        self._own: dict[str, Any] = {}
        for task_axis in axes if final.make else ():
            if task_axis.axis.is_ordered:
                value = task_axis.own
            else:
                value = own_value(final.domain, final.make, task_axis.key)
            if task_axis.of_tables and isinstance(value, Mapping):
                self._own |= value
            else:
                self._own[task_axis.key] = value

    def made(self, name: str, changes: Mapping[str, Any], place: Place = (0,)) -> Task:
        """Returns the task whose keys differ from the final task's by `changes`."""
        if not changes:
            return self.final
        final = self.final
        changes = dict(changes)
        limit = changes.pop("max_steps", self._limit)
        if final.make:
            unchanged = {k: v for k, v in self._own.items() if v is not None and k != "max_steps"}
            takes_limit = "max_steps" in named_parameters(final.make)
            changes = unchanged | changes
            if takes_limit:
                changes["max_steps"] = limit or final.max_steps
        with warnings.catch_warnings(action="ignore", category=ResultWarning):
            try:
                is_same = not (changes or final.make)
                domain = final.domain if is_same else variant(final.domain, final.make, changes)
            except NoSuchLevel:
                raise
            except Exception as error:  # The domain may be the user's code.
                cause = error if isinstance(error, InputError) else repr(error)
                raise InputError(f"{name}: {cause}") from None
            length: dict[str, Any] = {final.unit: math.ceil(final.length / STAGES_IN_A_RUN)}
            variables = final.variables or _ranges_of_the_final(final, domain)
            task = Task(name, domain, max_steps=limit, variables=variables, place=place, **length)
        if isinstance(domain, Domain) and (difference := _difference_in_spaces(task, final)):
            raise InputError(
                f"{name} changes the {difference}, and one agent needs the same in all"
            )
        return apart_from(task, final)

    def at(self, task_axis: TaskAxis, value: Any, others: Mapping[str, Any] | None = None) -> Task:
        """Returns the variant with this value on one axis, and with the `others` changes."""
        return self.made(
            f"{label(task_axis.key)}={label(value)}", {**(others or {}), **task_axis.changes(value)}
        )


def apart_from(task: Task, final: Task) -> Task:
    """Returns the task, with a process for each environment if they would affect the final's."""
    if not (task.spec.python_callback and final.spec.python_callback):
        return task
    domain = task.domain.apart_from(final.domain)
    return task if domain is task.domain else dataclasses.replace(task, domain=domain)


def _chosen_limit(final: Task) -> int | None:
    """Returns the user's time limit, which holds for all variants, or None if there is none."""
    is_built_in = isinstance(final.domain, BuiltInDomain)
    spec = spec_of(variant(final.domain, None, {})) if is_built_in else final.spec
    return None if final.max_steps == spec.time_limit else final.max_steps


def _ranges_of_the_final(final: Task, domain: Any) -> dict[str, Any] | None:
    """Returns `variables` that make a variant scale its states as the final task does."""
    if not isinstance(domain, Domain) or final.spec.is_grid:
        return None
    ours = list(domain.variables)
    theirs = list(final.domain.variables)
    if ours == theirs or [v.name for v in ours] != [v.name for v in theirs]:
        return None
    bounded = (v for v in theirs if np.isfinite([v.low, v.high]).all() and v.low != v.high)
    return {v.name: {} for v in theirs} | {v.name: {"range": [v.low, v.high]} for v in bounded}


def _difference_in_spaces(task: Task, final: Task) -> str:
    """Returns "action space" or "observation space" if that differs, and otherwise ""."""

    def observations(compared: Task) -> list[tuple[str, int]]:
        return [(variable.name, variable.categories) for variable in compared.domain.variables]

    def actions(compared: Task) -> tuple[object, ...]:
        return (
            len(compared.domain.actions),
            not compared.spec.action_bounds,
            compared.spec.action_choices,
        )

    if actions(task) != actions(final):
        return "action space"
    return (
        ""
        if final.spec.is_map or observations(task) == observations(final)
        else "observation space"
    )
