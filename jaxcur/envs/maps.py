"""Maps as text. Grids are indexed [x, y], with y growing upwards."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxcur import limits
from jaxcur.arguments import with_entries
from jaxcur.envs.built_in import BuiltInDomain
from jaxcur.envs.protocol import Spec, State
from jaxcur.errors import InputError
from jaxcur.xla.arrays import Array

_PADDING = 16  # Grids grow to a multiple of this, so that most tasks have one shape.


class GridMap(BuiltInDomain):
    """A domain that a classmethod `from_map` makes from a map, on which there is a goal."""

    cells: Array  # [X, Y] character codes, padded
    size: Array  # [2] before padding

    @property
    def grid(self) -> np.ndarray:
        """The [x, y] characters of the map."""
        codes = np.asarray(self.cells)[: self.size[0], : self.size[1]]
        return codes.astype(np.uint32).view("U1")

    @abc.abstractmethod
    def at_goal(self, states: State) -> np.ndarray:
        """Returns [states] whether the agent is at the goal, for a batch of states.

        Args:
          states: One state, or many that are stacked along a leading axis.
        """

    def without_noise(self) -> Self:
        """Returns a deterministic domain with the same reachable states, which can be listed."""
        return self

    def changed(self, changes: Mapping[str, Any]) -> Self:
        keys = with_entries(self.own_keys(), changes)
        return self.from_map(**keys)  # type: ignore[attr-defined]

    def declared_spec(self) -> Spec:
        return dataclasses.replace(super().declared_spec(), observes="map")


def parse_map(text: str | Sequence[str], cells: str) -> np.ndarray:
    """Returns the [x, y] characters of a map, ignoring the space around it and around its rows."""
    if isinstance(text, list | tuple) and all(isinstance(row, str) for row in text):
        text = "\n".join(text)
    if not isinstance(text, str):
        raise InputError("map: should be text with a line for each row, or a list of rows")
    rows = [row.strip() for row in text.strip().splitlines()]
    if not rows:
        raise InputError("map: it is empty")
    longest_side = max(len(rows), *map(len, rows))
    limits.enforce(longest_side, limits.MAP_SIDE, "cells on a side of the map", "make it smaller")
    for number, row in enumerate(rows, 1):
        for column, cell in enumerate(row, 1):
            if cell not in cells:
                raise InputError(
                    f"map row {number}, column {column}: unknown cell {cell!r}; "
                    f"use one of {' '.join(cells)}"
                )
        if len(row) != len(rows[0]):
            raise InputError(
                f"map row {number}: ragged rows: it has {len(row)} cells and row 1 has "
                f"{len(rows[0])}"
            )
    return np.array([list(row) for row in reversed(rows)]).T


def map_rows(grid: np.ndarray) -> list[str]:
    """Returns a grid's rows as they are typed."""
    return ["".join(row) for row in grid.T[::-1]]


def place(grid: np.ndarray, x: int, y: int) -> str:
    """Names a cell by its row and column as typed, for a message."""
    return f"row {grid.shape[1] - y}, column {x + 1}"


def find_one(grid: np.ndarray, cells: str, what: str) -> np.ndarray:
    """Returns the position of the only cell that is one of `cells`."""
    found = np.argwhere(np.isin(grid, list(cells)))
    if len(found) == 0:
        raise InputError(f"map: there is no {what}; mark it with {' or '.join(cells)}")
    if len(found) > 1:
        first, second = (place(grid, *position) for position in found[:2])
        raise InputError(f"map: there is more than one {what}: at {first} and at {second}")
    return found[0].astype(np.int32)


def padded(array: np.ndarray) -> np.ndarray:
    """Pads the first two axes with copies of the last column and row."""
    widths = [(0, -size % _PADDING if axis < 2 else 0) for axis, size in enumerate(array.shape)]
    return np.pad(array, widths, mode="edge")


def encode(grid: np.ndarray) -> np.ndarray:
    """Returns a grid as padded character codes, which JAX can hold."""
    return padded(np.ascontiguousarray(grid).view(np.uint32).astype(np.uint8))
