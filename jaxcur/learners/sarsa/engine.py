"""What the engines have in common: an agent's weights, and how they enter compiled code."""

import abc
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxcur.domains.arrays import Tree
from jaxcur.domains.task import Task
from jaxcur.learners.sarsa.episodes import World
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.traces import Traces, WeightTraces
from jaxcur.learners.sarsa.transfer import Layers

Weights = tuple[np.ndarray, ...]  # For each layer, float32 [slots, trials, actions].
Build = Callable[[LoopSpec, Tree, Tree, jax.Array], tuple[World, Traces]]  # See `Engine.build`.


_DIVERGED = 1e6  # Errors this many times the returns are no longer learning.


class SarsaAgents(NamedTuple):
    layers: Layers
    weights: Weights
    diverged: np.ndarray  # [trials]


def has_diverged(peak: Tree, largest_return: Tree) -> np.ndarray:
    return ~(peak < _DIVERGED * np.maximum(1, largest_return))


class Packed(NamedTuple):
    """One curriculum's agents, ready to train."""

    group: Tree  # Arrays that depend on the layers, and so are common to the trials.
    starts: np.ndarray  # [trials, ...]


def bucket(size: int, least: int) -> int:
    """Rounds up to a power of two, so that many sizes share a compilation."""
    return max(least, 1 << (size - 1).bit_length())


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    """Pads the first axis with zeros."""
    if len(array) == rows:
        return array
    padded = np.zeros((rows, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


class Engine(abc.ABC):
    """Trains agents on one task."""

    def __init__(self, task: Task, alpha: float, tilings: int) -> None:
        self.task, self._alpha, self._tilings = task, alpha, tilings

    def step_size(self, layers: int) -> np.float32:
        return np.float32(self._alpha / (layers * self._tilings))

    @abc.abstractmethod
    def shape(self, layers: Sequence[TileLayer]) -> Hashable:
        """Returns a key that is equal for agents that can share a call."""

    @abc.abstractmethod
    def shared(self, layers: Sequence[TileLayer]) -> Tree:
        """Returns the arrays common to all agents of that shape."""

    @abc.abstractmethod
    def pack(self, layers: Sequence[TileLayer], weights: Weights) -> Packed: ...

    @abc.abstractmethod
    def unpack(self, layers: Sequence[TileLayer], weights: Weights, learned: np.ndarray) -> Weights:
        """Returns the weights after training."""

    @staticmethod
    @abc.abstractmethod
    def build(spec: LoopSpec, shared: Tree, groups: Tree, group: jax.Array) -> tuple[World, Traces]:
        """Runs under `jit`. `groups` stacks the `Packed.group` of every curriculum in the call."""


class WeightSpaceEngine(Engine):
    """An engine that learns on the weights themselves, with all layers in one array."""

    def shape(self, layers: Sequence[TileLayer]) -> Hashable:
        return len(layers), self._slots(layers)

    def shared(self, layers: Sequence[TileLayer]) -> Tree:
        return self.world_data(), self.step_size(len(layers)), np.uint32(len(layers))

    def pack(self, layers: Sequence[TileLayer], weights: Weights) -> Packed:
        _, trials, actions = weights[0].shape
        starts = np.zeros((trials, self._slots(layers), actions), np.float32)
        offsets = self._offsets(layers)
        for offset, layer_weights in zip(offsets, weights, strict=True):
            if layer_weights.any():  # The new layer is still all zeros.
                starts[:, offset : offset + len(layer_weights)] = layer_weights.swapaxes(0, 1)
        return Packed(self.feature_data(layers, offsets, bucket(len(layers), 4)), starts)

    def unpack(self, layers: Sequence[TileLayer], weights: Weights, learned: np.ndarray) -> Weights:
        # Copies, because a view would keep the whole padded batch alive.
        return tuple(
            learned[:, offset : offset + layer.slots].swapaxes(0, 1).copy()
            for offset, layer in zip(self._offsets(layers), layers, strict=True)
        )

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
