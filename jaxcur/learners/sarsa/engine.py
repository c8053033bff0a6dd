"""What the engines have in common: an agent's weights, and how they enter compiled code."""

import abc
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.sarsa.episodes import World
from jaxcur.learners.sarsa.spec import LoopSpec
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

    groups: Tree  # [items, ...] what depends on the layers, and so is common to the trials
    starts: np.ndarray  # [items × trials, ...]
    unpack: Callable[[np.ndarray], list[Weights]]  # Takes what they have learned.


class Engine(abc.ABC):
    """Trains agents on one task."""

    def __init__(self, task: Task, alpha: float, tilings: int) -> None:
        self.task, self._alpha, self._tilings = task, alpha, tilings

    def step_size(self, layers: int | np.ndarray) -> Tree:
        return np.float32(self._alpha / (layers * self._tilings))

    @abc.abstractmethod
    def shape(self, layers: Sequence[TileLayer]) -> Hashable:
        """Returns a key that is equal for agents that can share a call."""

    @abc.abstractmethod
    def shared(self, layers: Sequence[TileLayer]) -> Tree:
        """Returns the arrays common to all agents of that shape."""

    @abc.abstractmethod
    def pack(self, items: Sequence[Item]) -> Packed: ...

    @staticmethod
    @abc.abstractmethod
    def build(spec: LoopSpec, shared: Tree, groups: Tree, group: jax.Array) -> tuple[World, Traces]:
        """Runs under `jit`. `groups` holds the `Packed.groups` of the items in the call."""


class WeightSpaceEngine(Engine):
    """An engine that learns on the weights themselves, with all layers in one array."""

    def shape(self, layers: Sequence[TileLayer]) -> Hashable:
        return len(layers), self._slots(layers)

    def shared(self, layers: Sequence[TileLayer]) -> Tree:
        return self.world_data(), self.step_size(len(layers)), np.uint32(len(layers))

    def pack(self, items: Sequence[Item]) -> Packed:
        _, trials, actions = items[0].weights[0].shape
        starts = np.zeros((len(items), trials, self._slots(items[0].layers), actions), np.float32)
        groups = []
        for start, (layers, weights) in zip(starts, items, strict=True):
            offsets = self._offsets(layers)
            for offset, own in zip(offsets, weights, strict=True):
                if own.any():  # The new layer is still all zeros.
                    start[:, offset : offset + len(own)] = own.swapaxes(0, 1)
            groups.append(self.feature_data(layers, offsets, bucket(len(layers), 4)))
        stacked = jax.tree.map(lambda *x: np.stack(x) if x[1:] else x[0][None], *groups)
        unpack = functools.partial(self._unpack, [item.layers for item in items])
        return Packed(stacked, starts.reshape(-1, *starts.shape[2:]), unpack)

    def _unpack(self, items: Sequence[Sequence[TileLayer]], learned: np.ndarray) -> list[Weights]:
        # Copies, because a view would keep the whole padded batch alive.
        return [
            tuple(
                own[:, offset : offset + layer.slots].swapaxes(0, 1).copy()
                for offset, layer in zip(self._offsets(layers), layers, strict=True)
            )
            for layers, own in zip(items, np.split(learned, len(items)), strict=True)
        ]

    @abc.abstractmethod
    def world_data(self) -> Tree: ...

    @abc.abstractmethod
    def feature_data(self, layers: Sequence[TileLayer], offsets: np.ndarray, rows: int) -> Tree:
        """Returns what maps a state to `rows` rows of slots, of which the first are the layers'."""

    @staticmethod
    def traces(spec: LoopSpec, shared: Tree, world: World) -> WeightTraces:
        features = jax.eval_shape(lambda: world.features(world.reset(jax.numpy.uint32(0))))
        return WeightTraces(spec, shared[1], shared[2], features.shape)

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

    @staticmethod
    def _slots(layers: Sequence[TileLayer]) -> int:
        return bucket(sum(layer.slots for layer in layers), 4096)
