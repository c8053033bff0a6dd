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
    """A space of tasks along one or more axes, with a target among the tasks.

    A task is a dictionary of values. A teaching method sees a task as a *place*: the task's
    position on each axis, from 0 at the first value. Only a position on a `Range` or a `Spread`
    can be a fraction.

    Args:
      axes: Each axis by name: a list from the easiest value to the final task's, a `Range`, a
        `Choice`, a `Spread` or `Items`.
      left_out: The places of tasks that do not exist. The target's tasks have to exist.

    Attributes:
      axes: All axes by name. An axis that a `Choice` brings is named "value.key", and follows that
        choice. In a place, such an axis is at its last position where the task does not have it.
      axis_list: The same axes, by their column in a place.
      keys: Each axis's name in a task.
      parents: For each axis, the column and position of the `Choice` that brings it, or None.
      shape: The number of values, or of an interval's points, on each axis.
      top, starts: [axes] the last and the easiest position on each axis.
      combinations: The product of `shape`. It counts a task once for each value of the axes that
        the task lacks.
      size: The number of rows of `grid`. The rows are all combinations, or each task once where a
        nested family has too many combinations to list.
      is_nested: Whether a `Choice` brings axes of its own.
      is_ordered: [axes] whether each axis runs from easy to hard.
      is_range, is_spread, is_choice, is_item: [axes] whether each axis is an interval of any kind,
        a `Spread`, a `Choice`, or `Items`.
      target: The tasks that the agent is trained for, with `holds(places)` and `draw(count, rng)`.
      left_out: The places of tasks that do not exist, sorted.

    Raises:
      InputError: If an axis or `left_out` is invalid, a task would have a key twice, or there are
        too many axes.
    """

    def __init__(self, axes: Mapping[str, Any], *, left_out: Iterable[Sequence[int]] = ()) -> None:
        self._top_axes = axes_of(axes)
        names, self.keys, axis_list, self.parents = zip(*flattened(self._top_axes), strict=True)
        advice = "move some together, as tables"
        limits.enforce(most_axes(self._top_axes), limits.FAMILY_AXES, "axes", advice)
        limits.enforce(len(names), limits.NESTED_AXES, "axes in all choices", advice)
        check_keys(self._top_axes)
        self.axes: dict[str, Axis] = dict(zip(names, axis_list, strict=True))
        if len(self.axes) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"two axes are named {twice!r}; rename a value of a Choice")
        self.axis_list: tuple[Axis, ...] = axis_list
        self.shape = tuple(map(len, axis_list))
        self.combinations = math.prod(self.shape)
        self.top = np.array(self.shape) - 1
        self.is_nested = any(self.parents)
        self._nesting = Nesting(self.shape, self.parents)
        # Saved teachers hold arrays with a row for each combination, wherever those can be listed.
        is_vast = self.combinations > limits.LISTED_FAMILY or len(axis_list) > _MOST_DIMENSIONS
        self._lists_each_once = self.is_nested and is_vast
        self.size = self._nesting.count if self._lists_each_once else self.combinations
        self.starts = np.array([axis.easiest_position for axis in axis_list], float)
        self.is_range, self.is_spread = self._is_kind(Interval), self._is_kind(Spread)
        self.is_choice, self.is_item = self._is_kind(Choice), self._is_kind(Items)
        self.is_ordered = np.array([axis.is_ordered for axis in axis_list])
        self.target = Target(axis_list, self.without_absent)
        self.left_out = _left_out(left_out, self)

    def __repr__(self) -> str:
        return f"Family({self._top_axes!r:.200})"

    @property
    def summary(self) -> str:
        """The family's size in words, such as "12 tasks"."""
        if self.is_range.any() or self.is_nested:
            return f"tasks along {len(self.axes)} {'axes' if self.shape[1:] else 'axis'}"
        return f"{self.size - len(self.left_out):,} tasks"

    def _is_kind(self, kind: type[Any]) -> np.ndarray:
        return np.array([isinstance(axis, kind) for axis in self.axes.values()])

    def without(self, left_out: Iterable[Sequence[int]]) -> "Family":
        """Makes a family with the same axes, from which other tasks are left out.

        Args:
          left_out: The places of tasks that do not exist. They replace this family's `left_out`.

        Returns:
          The new family.

        Raises:
          InputError: If a place is outside the family, or in the target.
        """
        return Family(self._top_axes, left_out=left_out)

    @property
    def final(self) -> dict[str, Any]:
        """The final task. Where the target has many tasks, this is one of them."""
        return self.tasks(self.final_place[None])[0]

    @property
    def easiest(self) -> dict[str, Any]:
        """The easiest task that exists."""
        return self.tasks(self.easiest_place[None])[0]

    @property
    def final_place(self) -> np.ndarray:
        """The [axes] place of the task `final`."""
        return self.without_absent(np.where(self.is_ordered, self.top, self.starts)[None])[0]

    @functools.cached_property
    def easiest_place(self) -> np.ndarray:
        """The [axes] place of the task `easiest`."""
        if self.left_out:
            return min(self.grid[self.exists], key=lambda place: abs(place - self.starts).sum())
        return self.without_absent(self.starts[None])[0]

    def present(self, places: np.ndarray) -> np.ndarray:
        """Says which axes each task has, since a `Choice` may bring axes of its own.

        Args:
          places: [count, axes] places.

        Returns:
          [count, axes] booleans.
        """
        return self._nesting.present(places)

    def without_absent(self, places: np.ndarray) -> np.ndarray:
        """Gives each task its one place, whatever was drawn for the axes that the task lacks.

        Args:
          places: [count, axes] places.

        Returns:
          [count, axes] places, with the last position on each absent axis.
        """
        return np.where(self.present(places), places, self.top) if self.is_nested else places

    def jittered(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Moves each grid point of an interval to a random number near it. A range's ends stay.

        Args:
          points: [count, axes] whole positions.
          rng: The source of random numbers.

        Returns:
          [count, axes] places.
        """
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
        """Refuses a family whose `grid` would be too large.

        Args:
          advice: What the user should do instead, for the message.

        Raises:
          InputError: If the family is too large to list.
        """
        limits.enforce(self.size, limits.LISTED_FAMILY, "tasks in a family that is listed", advice)
        if self._lists_each_once:
            most = limits.LISTED_FAMILY * limits.FAMILY_AXES
            limits.enforce(self.size * len(self.shape), most, "listed tasks times axes", advice)

    @functools.cached_property
    def grid(self) -> np.ndarray:
        """All [size, axes] places, with the last axis changing fastest."""
        self.check_listable("use fewer values, or a teacher that lists none, as the default does")
        if self._lists_each_once:
            return self._nesting.places()
        return np.indices(self.shape, np.int32).reshape(len(self.shape), -1).T

    @functools.cached_property
    def exists(self) -> np.ndarray:
        """[size] whether each row of `grid` is a task of the family.

        Of the rows that differ only in axes that their task lacks, just one is marked.
        """
        exists = (self.without_absent(self.grid) == self.grid).all(axis=1)
        exists[self.index(np.reshape(self.left_out, (-1, len(self.shape))))] = False
        return exists

    def columns(self) -> dict[str, np.ndarray]:
        """Lists all tasks as arrays, in which a compiled loop can look up a task's index.

        Returns:
          For each key of a task, the [size, ...] values in the rows of `grid`.

        Raises:
          InputError: If the family is too large to list.
        """
        self.check_listable("take a compiled loop's tasks from propose_arrays")
        return self.arrays(self.grid)

    def index(self, places: np.ndarray) -> np.ndarray:
        """Numbers tasks, so that a method can keep an array with an entry for each.

        Args:
          places: [count, axes] places.

        Returns:
          The [count] indices of the nearest rows of `grid`.
        """
        points = np.rint(places).astype(np.intp)
        if self._lists_each_once:
            return self._nesting.index(points)
        return np.ravel_multi_index(tuple(points.T), self.shape)

    def tasks(self, places: np.ndarray) -> list[dict[str, Any]]:
        """Turns places into tasks.

        Args:
          places: [count, axes] places.

        Returns:
          A list of `count` dictionaries, each with a value for every axis that the task has.
        """
        # Filling a copy is faster than growing a dictionary.
        blank: dict[str, Any] = {} if self.is_nested else dict.fromkeys(self.keys)
        tasks = [blank.copy() for _ in range(len(places))]
        present = self.present(places) if self.is_nested else None
        for column, (key, axis) in enumerate(zip(self.keys, self.axes.values(), strict=True)):
            having, positions = tasks, places[:, column]
            if present is not None:
                rows = np.flatnonzero(present[:, column])
                having = [tasks[row] for row in rows]
                positions = positions[rows]
            for task, value in zip(having, axis.at(positions), strict=True):
                task[key] = value
        return tasks

    def arrays(self, places: np.ndarray) -> dict[str, np.ndarray]:
        """Turns places into arrays of values.

        Args:
          places: [count, axes] places.

        Returns:
          A [count, ...] array for each key. Where a task lacks a key, its entry means nothing.
        """
        arrays: dict[str, np.ndarray] = {}
        present = self.present(places) if self.is_nested else None
        for column, (key, axis) in enumerate(zip(self.keys, self.axes.values(), strict=True)):
            values = axis.array(places[:, column])
            if present is not None and key in arrays:  # Two branches bring the same key.
                values = _merged(present[:, column], values, arrays[key])
            arrays[key] = values
        return arrays

    def place(self, task: Mapping[str, Any]) -> list[float]:
        """Turns one task into its place.

        Args:
          task: A dictionary with a value for every axis that the task has.

        Returns:
          The task's position on each axis.

        Raises:
          InputError: If the task is not in the family.
        """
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

    def _check_names(self, names: Iterable[str], keys: Sequence[str]) -> None:
        """Refuses any of `names` that is not among `keys`."""
        for name in set(names) - set(keys):
            raise unknown("axis", name, dict.fromkeys(keys))

    def places(self, tasks: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """Turns many tasks into places, faster than `place` would.

        Args:
          tasks: A list of `count` tasks.

        Returns:
          [count, axes] places.

        Raises:
          InputError: If a task is not in the family.
        """
        is_many = len(tasks) >= 16 and not self.is_nested
        if is_many and all(type(task) is dict and len(task) == len(self.keys) for task in tasks):
            with contextlib.suppress(KeyError):  # `place` names the wrong key.
                columns = {key: [task[key] for task in tasks] for key in self.keys}
                return self.places_of_arrays(columns)
        return np.array(list(map(self.place, tasks)), float).reshape(-1, len(self.shape))

    def places_of_arrays(self, arrays: Mapping[str, Any]) -> np.ndarray:
        """Turns arrays of values into places.

        Args:
          arrays: For each key, a list or a NumPy array of `count` values.

        Returns:
          [count, axes] places.

        Raises:
          InputError: If a key is missing or unknown, or a task is not in the family.
        """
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
        """Lists an axis.

        Args:
          name: The axis's name in `axes`.

        Returns:
          The axis's values, or an interval's grid points.
        """
        return self.axes[name].at(np.arange(len(self.axes[name])))

    def labels(self, name: str) -> list[str]:
        """Names an axis's values for a figure or a message.

        Args:
          name: The axis's name in `axes`.

        Returns:
          A short label for each of the axis's `values`.
        """
        return self.axes[name].labels(np.arange(len(self.axes[name])))

    def describe(self, place: Sequence[float] | np.ndarray) -> str:
        """Names a task for a message.

        Args:
          place: The task's [axes] place.

        Returns:
          Text such as "length=4 wind=0.1".
        """
        (task,) = self.tasks(np.array([place]))
        return " ".join(f"{name}={label(value)}" for name, value in task.items())

    def features(self) -> dict[str, np.ndarray]:
        """Collects the features of the family's `Items`.

        Returns:
          By the name of each axis that has features, the [items, any] array.
        """
        return {
            name: axis.features
            for name, axis in self.axes.items()
            if isinstance(axis, Items) and axis.features is not None
        }

    def to_json(self) -> dict[str, Any]:
        """Describes the family for a saved teacher.

        Returns:
          The axes and `left_out`, as data that JSON can hold. The `features` are not included.

        Raises:
          InputError: If a value is not a number, text, or a list or dictionary of those.
        """
        left_out = [list(map(int, place)) for place in self.left_out]
        return {"axes": axes_to_json(self._top_axes), "left_out": left_out}


def _merged(chosen: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the entries of `first` where `chosen` is true, and elsewhere those of `second`."""
    kinds = {first.dtype.kind, second.dtype.kind}
    if first.ndim == second.ndim == 1 and (len(kinds) == 1 or kinds <= set("iuf")):
        return np.where(chosen, first, second)
    pairs: Iterator[Any] = zip(second.tolist(), first.tolist(), strict=True)
    return np.fromiter(map(operator.getitem, pairs, chosen.tolist()), object, len(chosen))


def _left_out(left_out: Any, family: Family) -> list[tuple[int, ...]]:
    """Checks a user's `left_out`, and returns its places in order."""
    try:
        places = sorted(tuple(map(operator.index, place)) for place in left_out)
        for place in places:
            if not all(0 <= at < size for at, size in zip(place, family.shape, strict=True)):
                raise ValueError(place)
    except (TypeError, ValueError):
        raise InputError(
            f"left_out: should list places, each with a position on every axis, "
            f"not {left_out!r:.60}"
        ) from None
    if places and family.target.holds(np.array(places)).any():
        raise InputError(
            "left_out: the final task has to exist, and so does every other task of the target; "
            "leave out only easier variants"
        )
    return places
