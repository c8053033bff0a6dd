"""A family is a final task together with its easier variants, along one or more axes.

Teachers see a task as a *place*: its position on each axis, from 0 at the easiest value.
"""

import ast
import contextlib
import dataclasses
import functools
import json
import math
import numbers
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur import limits
from jaxcur.errors import InputError, unknown
from jaxcur.tasks.target import Target

RANGE_POINTS = 9


@dataclasses.dataclass(frozen=True)
class Range:
    """All numbers from the easiest to the final task's. For whole numbers, use a list."""

    easiest: float
    final: float
    points: int = RANGE_POINTS  # Of the even grid on which teachers keep their statistics.

    def __post_init__(self) -> None:
        vars(self).update({name: _plain(value) for name, value in vars(self).items()})
        ends = self.easiest, self.final
        if not all(map(is_number, ends)) or self.easiest == self.final:
            raise InputError(f"a range needs two different, finite numbers, not {ends}")
        if not (isinstance(self.points, int) and self.points >= 2):
            raise InputError(f"a range needs 2 or more points, not {self.points!r}")

    def __len__(self) -> int:
        return self.points

    def at(self, positions: np.ndarray) -> list[float]:
        return np.interp(positions, [0, self.points - 1], [self.easiest, self.final]).tolist()


Axis = Range | Sequence[Any]


class Family:
    """Takes each axis's values, from the easiest to the final task's, or a `Range`.

    Attributes:
      shape: The number of values, or of a range's points, on each axis.
      target: The tasks that the agent is trained for. That is the final one.
      left_out: The places of tasks that do not exist.
    """

    def __init__(self, axes: Mapping[str, Any], *, left_out: Iterable[Sequence[int]] = ()) -> None:
        if not (isinstance(axes, Mapping) and axes and all(isinstance(n, str) for n in axes)):
            raise InputError(f"a family needs a dictionary of one or more axes, not {axes!r:.60}")
        limits.enforce(len(axes), limits.FAMILY_AXES, "axes", "move some together, as tables")
        self.axes: dict[str, Axis] = {name: _axis(name, given) for name, given in axes.items()}
        self.shape = tuple(map(len, self.axes.values()))
        self.size = math.prod(self.shape)
        self.target = Target(self.top[None], self.shape)
        self.left_out = _left_out(left_out, self.shape)
        self.is_range = np.array([isinstance(axis, Range) for axis in self.axes.values()])
        self._positions = {
            name: _positions(name, axis)
            for name, axis in self.axes.items()
            if not isinstance(axis, Range)
        }

    def __repr__(self) -> str:
        return f"Family({self.axes!r:.200})"

    @property
    def top(self) -> np.ndarray:
        """The last position on each axis."""
        return np.array(self.shape) - 1

    @property
    def final(self) -> dict[str, Any]:
        return self.tasks(self.target.places)[0]

    @property
    def easiest(self) -> dict[str, Any]:
        return self.tasks(self.easiest_place[None])[0]

    @functools.cached_property
    def easiest_place(self) -> np.ndarray:
        """Of the tasks that exist."""
        return min(self.grid[self.exists], key=sum) if self.left_out else np.zeros(len(self.shape))

    @functools.cached_property
    def grid(self) -> np.ndarray:
        """[size, axes] every place, with the last axis changing fastest. The final task is last."""
        advice = 'use fewer values or points, or the teacher "adr" or "auto"'
        limits.enforce(self.size, limits.LISTED_FAMILY, "tasks in a family that is listed", advice)
        return np.indices(self.shape, np.int32).reshape(len(self.shape), -1).T

    @functools.cached_property
    def exists(self) -> np.ndarray:
        """For each row of `grid`."""
        exists = np.ones(len(self.grid), bool)
        exists[self.index(np.reshape(self.left_out, (-1, len(self.shape))))] = False
        return exists

    def columns(self) -> dict[str, np.ndarray]:
        """Returns each axis's value in every row of `grid`, for a compiled loop to index."""
        values = (np.array(self.values(name)) for name in self.axes)
        return {name: own[at] for name, own, at in zip(self.axes, values, self.grid.T, strict=True)}

    def index(self, places: np.ndarray) -> np.ndarray:
        """Returns the nearest row of `grid` for each of [count, axes] places."""
        return np.ravel_multi_index(tuple(np.rint(places).astype(np.intp).T), self.shape)

    def tasks(self, places: np.ndarray) -> list[dict[str, Any]]:
        tasks: list[dict[str, Any]] = [{} for _ in range(len(places))]
        for (name, axis), own in zip(self.axes.items(), np.transpose(places), strict=True):
            if isinstance(axis, Range):
                values: Iterable[Any] = axis.at(own)
            else:
                values = map(axis.__getitem__, np.rint(own).astype(int).tolist())
            for task, value in zip(tasks, values, strict=True):
                task[name] = value
        return tasks

    def places(self, tasks: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """Returns each task's `place`, an axis at a time, which is faster for many."""
        if set(map(type, tasks)) == {dict} and set(map(len, tasks)) == {len(self.axes)}:
            with contextlib.suppress(KeyError, TypeError):  # `place` converts, or says why not.
                return np.array([self._column(name, tasks) for name in self.axes]).T
        return np.array(list(map(self.place, tasks)), float)

    def _column(self, name: str, tasks: Sequence[Mapping[str, Any]]) -> np.ndarray:
        values = map(operator.itemgetter(name), tasks)
        if name in self._positions:
            return np.fromiter(map(self._positions[name].__getitem__, values), float)
        return np.fromiter((self._position(name, value) for value in values), float)

    def place(self, task: Mapping[str, Any]) -> list[float]:
        """Refuses a task that is not in the family."""
        if not isinstance(task, Mapping):
            raise InputError(f"a task is a dictionary such as {self.final}, not {task!r:.60}")
        if task.keys() != self.axes.keys():
            for name in task.keys() - self.axes.keys():
                raise unknown("axis", name, self.axes)
            raise InputError(f"the task {task!r:.80} lacks {min(self.axes.keys() - task.keys())!r}")
        return [self._position(name, task[name]) for name in self.axes]

    def _position(self, name: str, value: Any) -> float:
        """A number may have been through float32, or be an array without dimensions."""
        axis = self.axes[name]
        if not isinstance(axis, Range):
            if (position := self._positions[name].get(_key(value))) is not None:
                return position
            if (position := self._rounded_positions[name].get(_key(_rounded(value)))) is not None:
                return position
        elif is_number(number := value if type(value) is float else _plain(value)):
            share = (number - axis.easiest) / (axis.final - axis.easiest)
            slack = 1e-6 * max(1, abs(number / (axis.final - axis.easiest)) / 8)
            if -slack <= share <= 1 + slack:
                return min(max(share, 0), 1) * (axis.points - 1)
        raise InputError(f"unknown task: {name} = {value!r:.40} is not in {axis!r:.80}")

    @functools.cached_property
    def _rounded_positions(self) -> dict[str, dict[Hashable, int | None]]:
        """None where float32 cannot tell two values apart."""
        positions: dict[str, dict[Hashable, int | None]] = {name: {} for name in self._positions}
        for name, own in positions.items():
            for position, key in enumerate(_key(_rounded(each)) for each in self.values(name)):
                own[key] = None if key in own else position
        return positions

    def values(self, name: str) -> Sequence[Any]:
        """Returns an axis's values, or a range's points."""
        axis = self.axes[name]
        return axis.at(np.arange(len(axis))) if isinstance(axis, Range) else axis

    def labels(self, name: str) -> list[str]:
        """Each value has its own: a short one, or where those clash, the whole value."""
        values = self.values(name)
        for labels in (map(label, values), map(repr, values)):
            if len(set(listed := list(labels))) == len(values):
                return listed
        return [f"{label(value)} ({position})" for position, value in enumerate(values)]

    def describe(self, place: Sequence[float] | np.ndarray) -> str:
        (task,) = self.tasks(np.array([place]))
        return " ".join(f"{name}={label(value)}" for name, value in task.items())

    def to_json(self) -> dict[str, Any]:
        """Values are written as Python literals, which keep tuples apart from lists."""
        axes = {
            name: {"range": [float(a.easiest), float(a.final), a.points]}
            if isinstance(a, Range)
            else _literal(name, a)
            for name, a in self.axes.items()
        }
        return {"axes": axes, "left_out": [list(map(int, place)) for place in self.left_out]}

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> "Family":
        axes = {
            name: ast.literal_eval(axis) if isinstance(axis, str) else Range(*axis["range"])
            for name, axis in given["axes"].items()
        }
        return cls(axes, left_out=given["left_out"])


def label(value: Any) -> str:
    """Returns one short line without commas, which can be part of a task's name."""
    if isinstance(value, Mapping):
        return "/".join(dict.fromkeys(map(label, value.values()))) or "final"
    if isinstance(value, list | tuple):
        return "/".join(map(label, value))
    if isinstance(value, bool) or value is None:
        return "default" if value is None else str(value).lower()
    text = f"{value:.4g}" if isinstance(value, float) else getattr(value, "__name__", str(value))
    return "/".join(text.replace(",", ";").split())


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _axis(name: str, given: Any) -> Axis:
    if isinstance(given, Range):
        return given
    is_listing = isinstance(given, Iterable) and getattr(given, "ndim", None) != 0
    if isinstance(given, str | bytes | Mapping | set) or not is_listing:
        raise InputError(f"axis {name!r}: should be a list or a jaxcur.Range, not {given!r:.60}")
    if isinstance(given, range):
        limits.enforce(len(given), limits.LISTED_FAMILY, f"values of {name!r}", "use a Range")
    values = list(map(_plain, given.tolist() if hasattr(given, "tolist") else given))
    if not values:
        raise InputError(f"axis {name!r} has no values")
    if any(isinstance(value, float) and math.isnan(value) for value in values):
        raise InputError(f"axis {name!r} has a NaN")
    return values


def _left_out(given: Any, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    try:
        places = sorted(tuple(map(operator.index, place)) for place in given)
        for place in places:
            np.ravel_multi_index(place, shape)
    except (TypeError, ValueError):
        raise InputError(
            f"left_out: should list places, each with a position on every axis, not {given!r:.60}"
        ) from None
    if tuple(size - 1 for size in shape) in places:
        raise InputError("left_out: the final task has to exist")
    return places


def _plain(value: Any) -> Any:
    """Turns any library's arrays and numbers into Python's, inside lists and tables too."""
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {key: _plain(each) for key, each in value.items()}
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def _rounded(value: Any) -> Any:
    if isinstance(value := _plain(value), list | tuple):
        return list(map(_rounded, value))
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    with np.errstate(over="ignore"):
        return float(np.float32(value)) if is_number(value) else value


def _key(value: Any) -> Hashable:
    """A task may have been through JSON or NumPy."""
    if isinstance(value, int | float | str):
        return value
    value = _plain(value)
    if isinstance(value, Mapping | list | tuple) or not isinstance(value, Hashable):
        return json.dumps(value, sort_keys=True, default=repr).encode()
    return value


def _positions(name: str, values: Sequence[Any]) -> dict[Hashable, int]:
    positions = {_key(value): position for position, value in enumerate(values)}
    if len(positions) < len(values):
        raise InputError(f"axis {name!r} has a value twice")
    return positions


class _InfinityAsNumber(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(math.inf) if node.id == "inf" else node


def _literal(name: str, values: Sequence[Any]) -> str:
    try:
        if "inf" in (text := repr(values)):
            text = ast.unparse(_InfinityAsNumber().visit(ast.parse(text, mode="eval")))
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise InputError(
            f"axis {name!r}: only numbers, text, and lists or tables of those can be saved"
        ) from None
    return text
