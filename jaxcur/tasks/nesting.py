"""The tree of axes that arises where a `Choice` brings axes of its own.

This module lists such a tree, checks it, reads it from JSON, and numbers its tasks.
"""

import ast
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur.errors import InputError
from jaxcur.tasks.axes import Choice, Items, Ladder, Range, Scatter, Spread
from jaxcur.tasks.values import Axis

Parent = tuple[int, int] | None  # The `Choice` that brings an axis, and its position there.


class Nesting:
    """The tree of a family's axes. Its tasks are numbered in the order of their places.

    Args:
      shape: The number of positions on each axis.
      parents: Each axis's parent, which comes before it.

    Attributes:
      count: The number of distinct tasks. A choice's branches add up, and other axes multiply.
    """

    def __init__(self, shape: Sequence[int], parents: Sequence[Parent]) -> None:
        self._shape = shape
        self._parents = parents
        self._levels = _levels(parents)
        choices = {parent[0] for parent in parents if parent}
        # An axis is a digit of the number that a task has within the axis's branch.
        self._radixes = list(shape)
        self._strides = [1] * len(shape)
        # For each choice, the digit at which each of its branches starts.
        self._firsts: dict[int, list[int]] = {}
        counts: dict[Parent, int] = {}
        for axis in reversed(range(len(shape))):
            if axis in choices:
                sizes = (counts.get((axis, position), 1) for position in range(shape[axis]))
                *self._firsts[axis], self._radixes[axis] = itertools.accumulate(sizes, initial=0)
            self._strides[axis] = counts.get(parents[axis], 1)
            counts[parents[axis]] = self._strides[axis] * self._radixes[axis]
        self.count = counts[None]

    def present(self, places: np.ndarray) -> np.ndarray:
        """Returns [count, axes]: whether the task at each place has each axis."""
        present = np.ones(places.shape, bool)
        for axes, choices, positions in self._levels:
            present[:, axes] = present[:, choices] & (places[:, choices] == positions)
        return present

    def places(self) -> np.ndarray:
        """Returns [count, axes] places of all tasks. An absent axis is at its last position."""
        places = np.tile(np.array(self._shape, np.int32) - 1, (self.count, 1))
        # The rows of each branch's tasks, and their numbers within that branch.
        members: dict[Parent, tuple[np.ndarray, np.ndarray]] = {
            None: (np.arange(self.count), np.arange(self.count))
        }
        for axis, parent in enumerate(self._parents):
            rows, numbers = members[parent]
            digits = numbers // self._strides[axis] % self._radixes[axis]
            if axis not in self._firsts:
                places[rows, axis] = digits
                continue
            firsts = self._firsts[axis]
            places[rows, axis] = np.searchsorted(firsts, digits, "right") - 1
            order = np.argsort(digits, kind="stable")
            branches = np.split(order, np.searchsorted(digits[order], firsts[1:]))
            for position, chosen in enumerate(branches):
                members[axis, position] = rows[chosen], digits[chosen] - firsts[position]
        return places

    def index(self, points: np.ndarray) -> np.ndarray:
        """Returns the row of `places()` for each of [count, axes] whole positions."""
        digits = points.copy()
        strides = list(self._strides)
        for axis, firsts in self._firsts.items():
            digits[:, axis] = np.take(firsts, points[:, axis])
        for axis, parent in enumerate(self._parents):
            if parent:
                strides[axis] *= strides[parent[0]]
        return (digits * self.present(points)) @ np.array(strides, np.intp)


def _levels(parents: Sequence[Parent]) -> list[np.ndarray]:
    """Returns [3, axes] for each depth below the top: the axes, their choices and positions."""
    depths: list[int] = []
    levels: dict[int, list[tuple[int, int, int]]] = {}
    for axis, parent in enumerate(parents):
        depths.append(depths[parent[0]] + 1 if parent else 0)
        if parent:
            levels.setdefault(depths[axis], []).append((axis, *parent))
    return [np.array(levels[depth]).T for depth in sorted(levels)]


def flattened(
    axes: Mapping[str, Axis], prefix: str = "", parent: Parent = None, first: int = 0
) -> list[tuple[str, str, Axis, Parent]]:
    """Lists a tree of axes depth first: each axis's full name, its key, itself and its parent."""
    flat: list[tuple[str, str, Axis, Parent]] = []
    for key, axis in axes.items():
        index = first + len(flat)
        flat.append((prefix + key, key, axis, parent))
        for position, (value, branch) in enumerate(_branches(axis).items()):
            flat += flattened(branch, f"{prefix}{value}.", (index, position), first + len(flat))
    return flat


def _branches(axis: Axis) -> Mapping[str, Mapping[str, Axis]]:
    return axis.branches if isinstance(axis, Choice) else {}


def most_axes(axes: Mapping[str, Axis]) -> int:
    """Returns the greatest number of axes that any one task has."""
    return sum(1 + max(map(most_axes, _branches(x).values()), default=0) for x in axes.values())


def check_keys(axes: Mapping[str, Axis]) -> set[str]:
    """Returns all keys that the tasks may have, and refuses a key that a task would have twice."""
    keys = set(axes)
    for name, axis in axes.items():
        brought = set[str]().union(*map(check_keys, _branches(axis).values()))
        for key in brought & keys:
            raise InputError(
                f"axis {name!r} brings {key!r}, which its tasks have already from another axis; "
                "rename one of the two"
            )
        keys |= brought
    return keys


def axes_from_json(
    written: Mapping[str, Any], features: Mapping[str, np.ndarray], prefix: str = ""
) -> dict[str, Axis]:
    """Reads the result of `axes_to_json`. `features` has those of `Items`, by each axis's name."""

    def axis(name: str, data: Any) -> Axis:
        if isinstance(data, str):
            return Ladder(ast.literal_eval(data))
        if "choice" in data:
            values = ast.literal_eval(data["choice"])
            pairs = zip(values, data["branches"], strict=False)
            nested = {value: axes_from_json(x, features, f"{prefix}{value}.") for value, x in pairs}
            return Choice(nested or values, data["weights"])
        if "items" in data:
            return Items(data["items"], features.get(prefix + name))
        if "scatter" in data:
            return Scatter(spread=Spread(*data["scatter"]))
        return Range(*data["range"]) if "range" in data else Spread(*data["spread"])

    return {name: axis(name, data) for name, data in written.items()}
