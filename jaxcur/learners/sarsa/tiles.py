"""Tile coding: which of a layer's weights a state uses, in training and in a saved policy.

A layer spans all of its task's variables jointly, so nearly all of its tiles are out of reach.
Each tile gets a slot in the layer's weights in the first of these ways that fits `max_tiles`:

1. Listed: each tile that some task can activate has a slot. All tasks' states must be listed.
2. Grid: each tile has a slot.
3. Hashed: the tiles share a number of slots that is a power of two.

Within a tiling, a tile is known by its *code*: the sum of its coordinates times the strides.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxcur.envs.capabilities import Sampled
from jaxcur.envs.task import Task
from jaxcur.learners.actors import Actor
from jaxcur.learners.features import inputs_of
from jaxcur.xla.arrays import Array
from jaxcur.xla.hashing import Words, mix

_NUDGE = 1e-5  # Keeps a value on a tile's edge in the same tile in float32 and float64.


def normalize(values: Array, low: Array, high: Array, xp: ModuleType = np) -> Array:
    """Maps a range to [0, 0.99], and a value that is absent or outside the range to 1."""
    inside = (values >= xp.minimum(low, high)) & (values <= xp.maximum(low, high))
    return xp.where(inside, 0.99 * (values - low) / (high - low), 1.0)


def bounds_of(task: Task) -> np.ndarray:
    """Returns [2, inputs]: the low and the high end of the range of each variable that is tiled."""
    return np.array([[v.low, v.high] for v in inputs_of(task).values()], float).T


def clipping_of(task: Task) -> np.ndarray:
    """Returns the [2, inputs] bounds to which values are clipped: a library's, or else infinity."""
    has_own_range = {name for name, chosen in (task.variables or {}).items() if chosen.range}
    is_clipped = [
        isinstance(task.domain, Sampled) and name not in has_own_range
        for name in _input_names(task)
    ]
    return np.where(is_clipped, bounds_of(task), [[-np.inf], [np.inf]])


def normalized_inputs(task: Task, observations: np.ndarray) -> Array:
    """Maps a task's raw observations [..., variables] to the [..., inputs] that are tiled."""
    low, high = bounds_of(task)
    clipped = np.clip(observations[..., list(inputs_of(task))], *clipping_of(task))
    return normalize(clipped, low, high)


def tile_coordinates(scaled: Array, tilings: int, xp: ModuleType = np) -> Array:
    """Finds the tile that holds a point, in each tiling.

    Args:
      scaled: [..., variables], the normalized values divided by the tiles' widths.
      tilings: The number of tilings. Tiling k is shifted by k / tilings of a tile.
      xp: NumPy, or `jax.numpy` in compiled code.

    Returns:
      [..., tilings, variables], whole numbers from 0 in the type of `scaled`.
    """
    shifts = (np.arange(tilings) / tilings).astype(scaled.dtype)
    shifts = shifts.reshape((1,) * (scaled.ndim - 1) + (tilings, 1))
    return xp.floor(scaled[..., None, :] - shifts + _NUDGE) + 1


def hashed_slots(codes: Words, size: Words | int) -> Words:
    """Spreads uint32 codes over `size` slots, a power of two so that no division is needed."""
    return mix(codes) & (size - 1)


def _input_names(task: Task) -> list[str]:
    return [variable.name for variable in inputs_of(task).values()]


class Formula(NamedTuple):
    """How a layer computes its slots from a task's normalized inputs, without any list."""

    widths: Array  # [inputs] of a tile
    strides: Array  # [inputs] 0 for an input that the layer does not read
    size: Array  # [] slots in each tiling
    hashed: Array  # []


class TileLayer:
    """The tilings that a task adds to an agent. Any task with the same variables can read them.

    Args:
      task: The task that adds the layer. It gives the variables and the tiles' widths.
      readers: All tasks that have those variables, with `task` among them.
      tilings: The number of tilings.
      max_tiles: The most slots in a tiling.

    Attributes:
      slots: The number of slots in all tilings together.
      hashed: Whether different tiles may share a slot.
      active: `active(task)` returns the [states, tilings] slots of a task whose states are listed.
    """

    def __init__(self, task: Task, readers: Sequence[Task], tilings: int, max_tiles: int) -> None:
        variables = sorted(inputs_of(task).values(), key=lambda variable: variable.name)
        self._widths = {variable.name: variable.width for variable in variables}
        self._tilings = tilings
        # With odd 64-bit strides, two different tiles practically never get the same code.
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
            self._size = 1 << (max_tiles.bit_length() - 1)
            self.hashed = True
        self.slots = tilings * self._size
        self.active = functools.cache(self._active)

    @property
    def layout(self) -> object:
        """All that decides which slot a tile has."""
        return self._listed, self._size, self.hashed

    def _list_tiles(self, readers: Sequence[Task], max_tiles: int) -> list[np.ndarray] | None:
        """Returns each tiling's reachable codes in order, or None if they cannot be listed."""
        if not all(reader.listing for reader in readers):
            return None
        codes = np.concatenate([self._codes(reader) for reader in readers])
        listed = [np.unique(of_tiling) for of_tiling in codes.T]
        return listed if max(map(len, listed)) <= max_tiles else None

    def _codes(self, task: Task) -> np.ndarray:
        """Returns the [states, tilings] codes of the tiles of each listed state."""
        assert task.listing
        normalized = normalized_inputs(task, task.listing.observations)
        names = _input_names(task)
        codes = np.zeros((len(normalized), self._tilings), np.uint64)
        for (name, width), stride in zip(self._widths.items(), self._strides, strict=True):
            scaled = normalized[:, [names.index(name)]] / width
            codes += tile_coordinates(scaled, self._tilings)[..., 0].astype(np.uint64) * stride
        return codes

    def _active(self, task: Task) -> np.ndarray:
        codes = self._codes(task)
        if self._listed:
            in_tiling = np.stack(list(map(np.searchsorted, self._listed, codes.T)), axis=1)
        elif self.hashed:
            in_tiling = hashed_slots(codes.astype(np.uint32), self._size)
        else:
            in_tiling = codes
        return in_tiling.astype(np.uint32) + np.arange(self._tilings, dtype=np.uint32) * self._size

    def _widths_and_strides(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Returns float64 widths and uint64 strides, in the order of the task's inputs."""
        names = _input_names(task)
        strides = dict(zip(self._widths, self._strides, strict=True))
        return (
            np.array([self._widths.get(name, 1) for name in names], float),
            np.array([strides.get(name, 0) for name in names], np.uint64),
        )

    def formula(self, task: Task) -> Formula:
        """Returns the layer's formula for a task whose states are not listed."""
        widths, strides = self._widths_and_strides(task)
        return Formula(
            widths=widths.astype(np.float32),
            strides=strides.astype(np.uint32),
            size=np.array(self._size, np.uint32),
            hashed=np.array(self.hashed),
        )

    def policy_arrays(self, task: Task) -> dict[str, np.ndarray]:
        """Returns the arrays with which `TileActor` finds the slots of an observation."""
        widths, strides = self._widths_and_strides(task)
        if self._listed:
            listed = np.array([np.resize(codes, self._size) for codes in self._listed], np.uint64)
        else:
            listed = np.zeros((self._tilings, 0), np.uint64)
        return {
            "widths": widths,
            "strides": strides,
            "listed": listed,
            "hashed": np.array(self.hashed),
        }


def tile_arrays(
    task: Task, layers: Sequence[TileLayer], weights: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """Returns the arrays of a policy file, given one agent's [slots, A] weights for each layer."""
    # The policy has to round as training did: listed states in float64, and others in float32.
    precision = np.float64 if task.listing else np.float32
    low, high = bounds_of(task).astype(precision)
    arrays = {
        "columns": np.array(list(inputs_of(task))),
        "low": low,
        "high": high,
        "clipping": clipping_of(task).astype(precision),
    }
    for index, (layer, layer_weights) in enumerate(zip(layers, weights, strict=True)):
        of_layer = layer.policy_arrays(task) | {"weights": layer_weights}
        of_layer["widths"] = of_layer["widths"].astype(precision)
        arrays |= {f"{index}/{name}": array for name, array in of_layer.items()}
    return arrays


class TileActor(Actor):
    """Sarsa(λ)'s greedy policy, computed in NumPy from the arrays of `tile_arrays`."""

    def __init__(self, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(header, arrays)
        self.outputs = arrays["0/weights"].shape[1]

    def act(self, variables: np.ndarray, masks: Any = None) -> np.ndarray:
        return np.array([self._best_action(observation) for observation in variables])

    def _best_action(self, observation: np.ndarray) -> np.integer:
        arrays = self._arrays
        clipped = np.clip(observation[arrays["columns"]], *arrays["clipping"])
        normalized = normalize(clipped, arrays["low"], arrays["high"])
        layers = range(self.header["layers"])
        return np.argmax(sum(self._layer_values(layer, normalized) for layer in layers))

    def _layer_values(self, layer: int, normalized: Array) -> np.ndarray:
        """Returns what one layer adds to the value of each action."""
        widths = self._arrays[f"{layer}/widths"]
        strides = self._arrays[f"{layer}/strides"]
        listed = self._arrays[f"{layer}/listed"]
        weights = self._arrays[f"{layer}/weights"]
        tilings = len(listed)
        size = len(weights) // tilings
        tiles = tile_coordinates(normalized.astype(widths.dtype) / widths, tilings)
        codes = (tiles.astype(np.uint64) * strides).sum(axis=1, dtype=np.uint64)
        has_weights = np.ones(tilings, bool)
        if listed.size:
            matches = listed == codes[:, None]
            in_tiling = matches.argmax(axis=1)
            has_weights = matches.any(axis=1)  # A tile that no task can reach has none.
        elif self._arrays[f"{layer}/hashed"]:
            in_tiling = hashed_slots(codes.astype(np.uint32), size)
        else:
            in_tiling = codes
        slots = np.arange(tilings) * size + in_tiling.astype(int)
        return weights[slots[has_weights]].sum(axis=0)
