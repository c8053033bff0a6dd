"""Tile coding: which of a layer's weights a state uses.

A layer spans all of its task's variables jointly, so nearly all of its tiles are out of reach.
Each tile gets a slot in the layer's weights in the first of these ways that fits `max_tiles`:

1. listed: one for each tile that some task can activate, where all their states are listed;
2. grid: one for each tile;
3. hashed: tiles share a power of two of slots.
"""

import functools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from jaxcur.envs.capabilities import Sampled
from jaxcur.envs.task import Task
from jaxcur.learners.features import inputs_of
from jaxcur.xla.arrays import Array, Tree
from jaxcur.xla.hashing import Words, mix

_NUDGE = 1e-5  # Keeps a value on a tile's edge in the same tile in float32 and float64.


def normalize(values: Array, low: Array, high: Array, xp: ModuleType = np) -> Tree:
    """Maps a range to [0, 0.99], and what is absent or outside the range to 1."""
    inside = (values >= xp.minimum(low, high)) & (values <= xp.maximum(low, high))
    return xp.where(inside, 0.99 * (values - low) / (high - low), 1.0)


def clipping_of(task: Task) -> np.ndarray:
    """Returns the [2, inputs] bounds to which values are clipped: a library's, or else infinity."""
    inputs = inputs_of(task).values()
    ranged = {name for name, chosen in (task.variables or {}).items() if chosen.range}
    clips = [isinstance(task.domain, Sampled) and v.name not in ranged for v in inputs]
    bounds = np.array([[v.low, v.high] for v in inputs], float).T
    return np.where(clips, bounds, [[-np.inf], [np.inf]])


def normalized_inputs(task: Task, observations: np.ndarray) -> np.ndarray:
    """Maps a task's raw observations [..., variables] to the [..., inputs] that are tiled."""
    inputs = inputs_of(task)
    low, high = np.array([[v.low, v.high] for v in inputs.values()], float).T
    return normalize(np.clip(observations[..., list(inputs)], *clipping_of(task)), low, high)


def tile_coordinates(scaled: Array, tilings: int, xp: ModuleType = np) -> Array:
    """Maps values over widths, [..., variables], to [..., tilings, variables] counted from 0."""
    shifts = (np.arange(tilings) / tilings).astype(scaled.dtype)
    shifts = shifts.reshape((1,) * (scaled.ndim - 1) + (tilings, 1))
    return xp.floor(scaled[..., None, :] - shifts + _NUDGE) + 1


def hashed_places(sums: Words, size: Words | int) -> Words:
    """Spreads uint32 sums over `size` slots, a power of two so that no division is needed."""
    return mix(sums) & (size - 1)


class Formula(NamedTuple):
    """How a layer finds its slots from a task's normalized variables, without any list."""

    widths: Array  # [variables]
    strides: Array  # [variables] 0 for those that the layer does not read
    size: Array  # [] slots in each tiling
    hashed: Array  # []


class TileLayer:
    """The tilings that `task` adds to an agent. Any task with its variables can read them."""

    def __init__(self, task: Task, readers: Sequence[Task], tilings: int, max_tiles: int) -> None:
        self._widths = {
            v.name: v.width for v in sorted(inputs_of(task).values(), key=lambda v: v.name)
        }
        self._tilings = tilings
        # Odd 64-bit multipliers: two different tiles practically never get one sum.
        words = mix(np.arange(1, 2 * len(self._widths) + 1, dtype=np.uint32))
        self._strides = words.view("<u8") | np.uint64(1)
        self._listed = self._list_tiles(readers, max_tiles)
        self.hashed = False
        extents = [math.floor(1 / width + 2 * _NUDGE) + 2 for width in self._widths.values()]
        if self._listed:
            self._size = max(map(len, self._listed))
        elif math.prod(extents) <= max_tiles:
            self._size = math.prod(extents)
            self._strides = np.cumprod([1, *extents[:-1]]).astype(np.uint64)
        else:
            self._size, self.hashed = 1 << (max_tiles.bit_length() - 1), True
        self.slots = tilings * self._size
        self.active = functools.cache(self._active)

    @property
    def layout(self) -> object:
        """What decides which slot a tile has."""
        return self._listed, self._size, self.hashed

    def _list_tiles(self, readers: Sequence[Task], max_tiles: int) -> list[np.ndarray] | None:
        if not all(reader.listing for reader in readers):
            return None
        sums = np.concatenate([self._sums(reader) for reader in readers])
        listed = [np.unique(column) for column in sums.T]
        return listed if max(map(len, listed)) <= max_tiles else None

    def _sums(self, task: Task) -> np.ndarray:
        """Returns [states, tilings] numbers that identify the tiles of each listed state."""
        assert task.listing
        normalized = normalized_inputs(task, task.listing.observations)
        names = [variable.name for variable in inputs_of(task).values()]
        sums = np.zeros((len(normalized), self._tilings), np.uint64)
        for (name, width), stride in zip(self._widths.items(), self._strides, strict=True):
            scaled = normalized[:, [names.index(name)]] / width
            sums += tile_coordinates(scaled, self._tilings)[..., 0].astype(np.uint64) * stride
        return sums

    def _active(self, task: Task) -> np.ndarray:
        """Returns [states, tilings] slots for a task whose states are listed."""
        sums = self._sums(task)
        if self._listed:
            places = np.stack(list(map(np.searchsorted, self._listed, sums.T)), axis=1)
        elif self.hashed:
            places = hashed_places(sums.astype(np.uint32), self._size)
        else:
            places = sums
        return places.astype(np.uint32) + np.arange(self._tilings, dtype=np.uint32) * self._size

    def formula(self, task: Task) -> Formula:
        """Returns the layer's formula for a task whose states are not listed."""
        names = [variable.name for variable in inputs_of(task).values()]
        strides = dict(zip(self._widths, self._strides.astype(np.uint32), strict=True))
        return Formula(
            widths=np.array([self._widths.get(name, 1) for name in names], np.float32),
            strides=np.array([strides.get(name, 0) for name in names], np.uint32),
            size=np.array(self._size, np.uint32),
            hashed=np.array(self.hashed),
        )

    def described(self, task: Task) -> dict[str, np.ndarray]:
        """Returns what finds the slots of any observation in this task."""
        names = [variable.name for variable in inputs_of(task).values()]
        strides = dict(zip(self._widths, self._strides, strict=True))
        listed = [np.resize(sums, self._size) for sums in self._listed or ()]
        return {
            "widths": np.array([self._widths.get(name, 1) for name in names], float),
            "strides": np.array([strides.get(name, 0) for name in names], np.uint64),
            "listed": np.array(listed, np.uint64).reshape(
                self._tilings, len(listed) and self._size
            ),
            "hashed": np.array(self.hashed),
        }
