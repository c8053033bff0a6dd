"""A family is a space of tasks along one or more axes, with a target among them.

Teachers see a task as a *place*: its position on each axis, from 0 at the first value.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur import limits
from jaxcur.errors import InputError, unknown
from jaxcur.tasks.axes import Choice, Interval, Items, Spread, axes_of, axes_to_json
from jaxcur.tasks.nesting import Nesting, check_keys, flattened, most_axes
from jaxcur.tasks.target import Target
from jaxcur.tasks.values import Axis, label

_MOST_DIMENSIONS = 63  # Of an array from `np.indices`.


class Family:
    """Takes a dictionary of axes: lists, `Range`s, `Choice`s, `Spread`s and `Items`.

    Attributes:
      axes: All of them. One that a `Choice` brings is named "value.key", and follows that choice.
        In a place, it is at its last position where the task does not have it.
      axis_list: The same axes, by their column in a place.
      keys: Each axis's name in a task.
      shape: The number of values, or of an interval's points, on each axis.
      combinations: The product of `shape`. It counts a task once for each value of the axes that
        the task lacks.
      size: The rows of `grid`. Those are all combinations, or each task once where a nested family
        has too many combinations to list.
      starts: The easiest position on each axis.
      is_range, is_spread, is_choice, is_item: [axes] whether each is an interval of any kind, a
        `Spread`, a `Choice`, or `Items`.
      target: The tasks that the agent is trained for.
      left_out: The places of tasks that do not exist.
    """

    def __init__(self, axes: Mapping[str, Any], *, left_out: Iterable[Sequence[int]] = ()) -> None:
        self._top_axes = axes_of(axes)
        names, self.keys, every, self.parents = zip(*flattened(self._top_axes), strict=True)
        advice = "move some together, as tables"
        limits.enforce(most_axes(self._top_axes), limits.FAMILY_AXES, "axes", advice)
        limits.enforce(len(names), limits.NESTED_AXES, "axes in all choices", advice)
        check_keys(self._top_axes)
        self.axes: dict[str, Axis] = dict(zip(names, every, strict=True))
        if len(self.axes) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"two axes are named {twice!r}; rename a value of a Choice")
        self.axis_list: tuple[Axis, ...] = every
        self.shape = tuple(map(len, every))
        self.combinations, self.top = math.prod(self.shape), np.array(self.shape) - 1
        self.is_nested, self._nesting = any(self.parents), Nesting(self.shape, self.parents)
        # Saved teachers hold arrays with a row for each combination, wherever those can be listed.
        is_vast = self.combinations > limits.LISTED_FAMILY or len(every) > _MOST_DIMENSIONS
        self._lists_each_once = self.is_nested and is_vast
        self.size = self._nesting.count if self._lists_each_once else self.combinations
        self.starts = np.array([axis.easiest_position for axis in every], float)
        self.is_range, self.is_spread = self._is_kind(Interval), self._is_kind(Spread)
        self.is_choice, self.is_item = self._is_kind(Choice), self._is_kind(Items)
        self.is_ordered = np.array([axis.is_ordered for axis in every])
        self.target = Target(every, self.without_absent)
        self.left_out = _left_out(left_out, self)

    def __repr__(self) -> str:
        return f"Family({self._top_axes!r:.200})"

    @property
    def summary(self) -> str:
        """Its size in words."""
        if self.is_range.any() or self.is_nested:
            return f"tasks along {len(self.axes)} {'axes' if self.shape[1:] else 'axis'}"
        return f"{self.size - len(self.left_out):,} tasks"

    def _is_kind(self, kind: type[Any]) -> np.ndarray:
        return np.array([isinstance(axis, kind) for axis in self.axes.values()])

    def without(self, left_out: Iterable[Sequence[int]]) -> "Family":
        """Returns it with these left out, in place of its own."""
        return Family(self._top_axes, left_out=left_out)

    @property
    def final(self) -> dict[str, Any]:
        """The final task. Where the target has many, one of those."""
        return self.tasks(self.final_place[None])[0]

    @property
    def easiest(self) -> dict[str, Any]:
        return self.tasks(self.easiest_place[None])[0]

    @property
    def final_place(self) -> np.ndarray:
        return self.without_absent(np.where(self.is_ordered, self.top, self.starts)[None])[0]

    @functools.cached_property
    def easiest_place(self) -> np.ndarray:
        """Of the tasks that exist."""
        if self.left_out:
            return min(self.grid[self.exists], key=lambda place: abs(place - self.starts).sum())
        return self.without_absent(self.starts[None])[0]

    def present(self, places: np.ndarray) -> np.ndarray:
        """Returns [count, axes]: whether each task has each axis."""
        return self._nesting.present(places)

    def without_absent(self, places: np.ndarray) -> np.ndarray:
        """Gives each task its one place, whatever was drawn for the axes that it lacks."""
        return np.where(self.present(places), places, self.top) if self.is_nested else places

    def jittered(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A point of an interval stands for the numbers around it, but a range's end for itself."""
        if not self.is_range.any():
            return points
        noise = rng.uniform(-0.499, 0.499, points.shape)
        places = np.array(noise, order="F")
        if not self.is_spread.all():
            places *= self.is_spread | (self.is_range & (points > 0) & (points < self.top))
        # Places beyond either end are mirrored. New memory would cost more than this arithmetic.
        np.abs(np.add(places, points, out=places), out=places)
        mirrored = np.subtract(2.0 * self.top, places, out=noise.reshape(places.T.shape).T)
        return np.minimum(places, mirrored, out=places)

    def check_listable(self, advice: str) -> None:
        limits.enforce(self.size, limits.LISTED_FAMILY, "tasks in a family that is listed", advice)
        if self._lists_each_once:
            most = limits.LISTED_FAMILY * limits.FAMILY_AXES
            limits.enforce(self.size * len(self.shape), most, "listed tasks times axes", advice)

    @functools.cached_property
    def grid(self) -> np.ndarray:
        """[size, axes] every place, with the last axis changing fastest."""
        self.check_listable("use fewer values, or a teacher that lists none, as the default does")
        if self._lists_each_once:
            return self._nesting.places()
        return np.indices(self.shape, np.int32).reshape(len(self.shape), -1).T

    @functools.cached_property
    def exists(self) -> np.ndarray:
        """For each row of `grid`. Of rows that differ only in absent axes, one exists."""
        exists = (self.without_absent(self.grid) == self.grid).all(axis=1)
        exists[self.index(np.reshape(self.left_out, (-1, len(self.shape))))] = False
        return exists

    def columns(self) -> dict[str, np.ndarray]:
        """Returns each axis's value in every row of `grid`, for a compiled loop to index."""
        self.check_listable("take a compiled loop's tasks from propose_arrays")
        return self.arrays(self.grid)

    def index(self, places: np.ndarray) -> np.ndarray:
        """Returns the nearest row of `grid` for each of [count, axes] places."""
        points = np.rint(places).astype(np.intp)
        if self._lists_each_once:
            return self._nesting.index(points)
        return np.ravel_multi_index(tuple(points.T), self.shape)

    def tasks(self, places: np.ndarray) -> list[dict[str, Any]]:
        # Filling a copy is faster than growing a dictionary.
        blank: dict[str, Any] = {} if self.is_nested else dict.fromkeys(self.keys)
        tasks = [blank.copy() for _ in range(len(places))]
        present = self.present(places) if self.is_nested else None
        for column, (key, axis) in enumerate(zip(self.keys, self.axes.values(), strict=True)):
            own, positions = tasks, places[:, column]
            if present is not None:
                rows = np.flatnonzero(present[:, column])
                own, positions = [tasks[row] for row in rows], positions[rows]
            for task, value in zip(own, axis.at(positions), strict=True):
                task[key] = value
        return tasks

    def arrays(self, places: np.ndarray) -> dict[str, np.ndarray]:
        """Like `tasks`, by key. Where a task lacks a key, the value there means nothing."""
        arrays: dict[str, np.ndarray] = {}
        present = self.present(places) if self.is_nested else None
        for column, (key, axis) in enumerate(zip(self.keys, self.axes.values(), strict=True)):
            own = axis.array(places[:, column])
            if present is not None and key in arrays:  # Two branches bring the same key.
                own = _merged(present[:, column], own, arrays[key])
            arrays[key] = own
        return arrays

    def place(self, task: Mapping[str, Any]) -> list[float]:
        """Refuses a task that is not in the family."""
        if not isinstance(task, Mapping):
            raise InputError(f"a task is a dictionary such as {self.final}, not {task!r:.60}")
        place: list[float] = []
        present: list[bool] = []
        keys: list[str] = []
        for key, axis, parent in zip(self.keys, self.axes.values(), self.parents, strict=True):
            present.append(not parent or (present[parent[0]] and place[parent[0]] == parent[1]))
            if not present[-1]:
                place.append(len(axis) - 1)
                continue
            if key not in task:
                self._check_names(task, self.keys)
                raise InputError(f"the task {task!r:.80} lacks {key!r}")
            if math.isnan(position := axis.position(task[key])):
                raise InputError(f"unknown task: {key} = {task[key]!r:.40} is not in {axis!r:.80}")
            place.append(position)
            keys.append(key)
        if len(task) > len(keys):
            self._check_names(task, keys)
        return place

    def _check_names(self, given: Iterable[str], keys: Sequence[str]) -> None:
        for name in set(given) - set(keys):
            raise unknown("axis", name, dict.fromkeys(keys))

    def places(self, tasks: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """Returns each task's `place`, an axis at a time, which is faster for many."""
        is_many = len(tasks) >= 16 and not self.is_nested
        if is_many and all(type(task) is dict and len(task) == len(self.keys) for task in tasks):
            with contextlib.suppress(KeyError):  # `place` names the wrong key.
                columns = {key: [task[key] for task in tasks] for key in self.keys}
                return self.places_of_arrays(columns)
        return np.array(list(map(self.place, tasks)), float).reshape(-1, len(self.shape))

    def places_of_arrays(self, arrays: Mapping[str, Any]) -> np.ndarray:
        """Takes a NumPy array or a list for each key, all of one length."""
        self._check_names(arrays, self.keys)
        for key in set(self.keys) - arrays.keys():
            raise InputError(f"the tasks lack {key!r}")
        places = np.empty((len(self.shape), len(arrays[self.keys[0]]))).T
        for column, (key, axis) in enumerate(zip(self.keys, self.axes.values(), strict=True)):
            places[:, column] = axis.positions(arrays[key])
        if np.isnan((places := self.without_absent(places)).sum()):
            row, column = np.argwhere(np.isnan(places))[0]
            key, axis = self.keys[column], self.axis_list[column]
            raise InputError(
                f"unknown task: {key} = {arrays[key][row]!r:.40} is not in {axis!r:.80}"
            )
        return places

    def values(self, name: str) -> Sequence[Any]:
        """Returns an axis's values, or an interval's points."""
        return self.axes[name].at(np.arange(len(self.axes[name])))

    def labels(self, name: str) -> list[str]:
        return self.axes[name].labels(np.arange(len(self.axes[name])))

    def describe(self, place: Sequence[float] | np.ndarray) -> str:
        (task,) = self.tasks(np.array([place]))
        return " ".join(f"{name}={label(value)}" for name, value in task.items())

    def features(self) -> dict[str, np.ndarray]:
        """Returns those of its items, by axis."""
        own = ((name, x.features) for name, x in self.axes.items() if isinstance(x, Items))
        return {name: features for name, features in own if features is not None}

    def to_json(self) -> dict[str, Any]:
        """Returns all but the `features`."""
        left_out = [list(map(int, place)) for place in self.left_out]
        return {"axes": axes_to_json(self._top_axes), "left_out": left_out}


def _merged(chosen: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    kinds = {first.dtype.kind, second.dtype.kind}
    if first.ndim == second.ndim == 1 and (len(kinds) == 1 or kinds <= set("iuf")):
        return np.where(chosen, first, second)
    pairs: Iterator[Any] = zip(second.tolist(), first.tolist(), strict=True)
    return np.fromiter(map(operator.getitem, pairs, chosen.tolist()), object, len(chosen))


def _left_out(given: Any, family: Family) -> list[tuple[int, ...]]:
    try:
        places = sorted(tuple(map(operator.index, place)) for place in given)
        for place in places:
            if not all(0 <= at < size for at, size in zip(place, family.shape, strict=True)):
                raise ValueError(place)
    except (TypeError, ValueError):
        raise InputError(
            f"left_out: should list places, each with a position on every axis, not {given!r:.60}"
        ) from None
    if places and family.target.holds(np.array(places)).any():
        raise InputError("left_out: the final task has to exist, as all of the target do")
    return places
