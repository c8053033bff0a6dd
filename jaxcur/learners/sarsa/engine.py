"""What the engines have in common: an agent's weights, and how they enter compiled code."""

import abc
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.step import World
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.traces import Traces, WeightTraces
from jaxcur.learners.sarsa.transfer import Layers
from jaxcur.xla.arrays import Tree, bucket

Weights = tuple[np.ndarray, ...]  # For each layer, float32 [slots, trials, actions].
Build = Callable[[LoopSpec, Tree, Tree, jax.Array], tuple[World, Traces]]  # See `Engine.build`.


_DIVERGED = 1e6  # Errors this many times the returns are no longer learning.


class SarsaAgents(NamedTuple):
    layers: Layers
    weights: Weights
    diverged: np.ndarray  # [trials]


def has_diverged(peak: Tree, largest_return: Tree) -> np.ndarray:
    return ~(peak < _DIVERGED * np.maximum(1, largest_return))


class Item(NamedTuple):
    """One curriculum's agents."""

    layers: Sequence[TileLayer]
    weights: Weights


class Packed(NamedTuple):
    """Items of one shape, ready to train."""

    groups: Tree  # [items, ...] from `Engine.group_data`
    starts: np.ndarray  # [items × trials, ...]


def feature_rows(layers: int) -> int:
    """Features are padded to so many rows, so that agents with few layers share a compilation."""
    return bucket(layers, 4)


def features_shape(world: World) -> tuple[int, int]:
    """Returns the rows and the tilings of a world whose features are slots."""
    return jax.eval_shape(lambda: world.features(world.reset(jax.numpy.uint32(0)))).shape


class Engine(abc.ABC):
    """Trains agents on one task."""

    def __init__(self, task: Task, alpha: float, tilings: int) -> None:
        self.task, self._alpha, self._tilings = task, alpha, tilings

    def step_size(self, layers: int | np.ndarray) -> Tree:
        return np.float32(self._alpha / (layers * self._tilings))

    @abc.abstractmethod
    def world_data(self) -> Tree:
        """Returns the task's tables or its domain, as they enter compiled code."""

    @abc.abstractmethod
    def group_data(self, layers: Sequence[TileLayer], rows: int | None = None) -> Tree:
        """Returns what depends on an agent's layers. Slots are padded to `rows` layers."""

    @abc.abstractmethod
    def start_shape(self, layers: Sequence[TileLayer]) -> tuple[int, int]:
        """Returns the shape of what one agent learns on."""

    @abc.abstractmethod
    def write_start(self, item: Item, out: np.ndarray) -> None:
        """Fills zeros of [trials, *start_shape], or of a larger shape, with the item's agents."""

    @abc.abstractmethod
    def unpack(self, item: Item, learned: np.ndarray) -> Weights:
        """Returns the item's new weights from the [trials, ...] of `Record.learned`."""

    def ring_bytes(self, spec: LoopSpec, layers: Sequence[TileLayer]) -> int:
        """Returns the size of what an agent keeps of its latest steps."""
        return 0

    # The rest is for a CPU's kernel, in which all agents have one task and one shape.

    @abc.abstractmethod
    def shape(self, layers: Sequence[TileLayer]) -> Hashable:
        """Returns a key that is equal for agents that can share a call."""

    @abc.abstractmethod
    def shared(self, layers: Sequence[TileLayer]) -> Tree:
        """Returns the arrays common to all agents of that shape."""

    def pack(self, items: Sequence[Item]) -> Packed:
        trials, shape = items[0].weights[0].shape[1], self.start_shape(items[0].layers)
        starts = np.zeros((len(items), trials, *shape), np.float32)
        for item, start in zip(items, starts, strict=True):
            self.write_start(item, start)
        groups = [self.group_data(item.layers) for item in items]
        stacked = jax.tree.map(lambda *x: np.stack(x) if x[1:] else x[0][None], *groups)
        return Packed(stacked, starts.reshape(-1, *shape))

    @staticmethod
    @abc.abstractmethod
    def build(spec: LoopSpec, shared: Tree, groups: Tree, group: jax.Array) -> tuple[World, Traces]:
        """Runs under `jit`. `groups` holds the `Packed.groups` of the items in the call."""


class WeightSpaceEngine(Engine):
    """An engine that learns on the weights themselves, with all layers in one array."""

    def group_data(self, layers: Sequence[TileLayer], rows: int | None = None) -> Tree:
        return self.feature_data(layers, self._offsets(layers), rows or feature_rows(len(layers)))

    def start_shape(self, layers: Sequence[TileLayer]) -> tuple[int, int]:
        return bucket(sum(layer.slots for layer in layers), 4096), len(self.task.domain.actions)

    def write_start(self, item: Item, out: np.ndarray) -> None:
        for offset, own in zip(self._offsets(item.layers), item.weights, strict=True):
            if own.any():  # The new layer is still all zeros.
                out[:, offset : offset + len(own)] = own.swapaxes(0, 1)

    def unpack(self, item: Item, learned: np.ndarray) -> Weights:
        # Copies, because a view would keep the whole padded batch alive.
        return tuple(
            learned[:, offset : offset + layer.slots].swapaxes(0, 1).copy()
            for offset, layer in zip(self._offsets(item.layers), item.layers, strict=True)
        )

    def ring_bytes(self, spec: LoopSpec, layers: Sequence[TileLayer]) -> int:
        return 4 * spec.ring * feature_rows(len(layers)) * self._tilings

    def shape(self, layers: Sequence[TileLayer]) -> Hashable:
        return len(layers), self.start_shape(layers)

    def shared(self, layers: Sequence[TileLayer]) -> Tree:
        return self.world_data(), self.step_size(len(layers)), np.uint32(len(layers))

    @abc.abstractmethod
    def feature_data(self, layers: Sequence[TileLayer], offsets: np.ndarray, rows: int) -> Tree:
        """Returns what maps a state to `rows` rows of slots, of which the first are the layers'."""

    @staticmethod
    def traces(spec: LoopSpec, shared: Tree, world: World) -> WeightTraces:
        return WeightTraces(spec, shared[1], shared[2], features_shape(world))

    @staticmethod
    def listed_slots(
        task: Task, layers: Sequence[TileLayer], offsets: np.ndarray, rows: int
    ) -> np.ndarray:
        """Returns [states, rows, tilings] slots."""
        states, tilings = layers[0].active(task).shape
        slots = np.zeros((bucket(states, 16), rows, tilings), np.uint32)
        for row, (layer, offset) in enumerate(zip(layers, offsets, strict=True)):
            slots[:states, row] = layer.active(task) + offset
        return slots

    @staticmethod
    def _offsets(layers: Sequence[TileLayer]) -> np.ndarray:
        return np.cumsum([0, *(layer.slots for layer in layers[:-1])]).astype(np.uint32)
