"""The tabulated engine, for finite deterministic tasks: every step is a look-up."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxcur.domains.arrays import Tree
from jaxcur.domains.protocol import State, Transition
from jaxcur.domains.task import Task
from jaxcur.learners.indexing import get
from jaxcur.learners.sarsa.engine import (
    Engine,
    Packed,
    Weights,
    WeightSpaceEngine,
    bucket,
    pad_rows,
)
from jaxcur.learners.sarsa.episodes import World
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.traces import StateTraces, Traces

# State space costs O(states) a step and weight space O(active tiles). They cross near here.
MAX_STATE_SPACE = 320


@dataclasses.dataclass(frozen=True)
class _TabulatedWorld:
    transitions: tuple[jax.Array, ...]  # [S, A] successor, reward and terminal
    slots: jax.Array | None = None  # [groups, S, layers, tilings]
    group: jax.Array | None = None
    deterministic = True

    def reset(self, stream: jax.Array) -> jax.Array:
        return jnp.uint32(0)

    def step(self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array) -> Transition:
        successor, reward, terminal = (get(array, state, action) for array in self.transitions)
        return successor, reward, terminal

    def features(self, state: State) -> jax.Array:
        if self.slots is None or self.group is None:
            return state
        return get(self.slots, self.group, state)


def _transitions(task: Task, rows: int) -> tuple[np.ndarray, ...]:
    assert task.transitions
    arrays = task.transitions.successor, task.transitions.reward, task.transitions.terminal
    return tuple(pad_rows(array, rows) for array in arrays)


class SmallTabulatedEngine(Engine):
    """Learns in state space. With Φ[s, slot] = 1 where state s uses that slot:

    values start as Φ w, two states overlap by Φ Φᵀ, and summed updates c go back as w += Φᵀ c.
    """

    def __init__(self, task: Task, alpha: float, tilings: int) -> None:
        super().__init__(task, alpha, tilings)
        assert task.transitions
        states = len(task.transitions)
        # Fewer sizes mean fewer compilations, and a shorter row means a faster step.
        self._states = bucket(states, 32) if states <= 64 else -(-states // 32) * 32
        self._transitions = _transitions(task, self._states)
        self._matrices = functools.cache(self._compute_matrices)

    def _compute_matrices(
        self, layer: TileLayer
    ) -> tuple[sparse.sparray, sparse.sparray, np.ndarray]:
        active = layer.active(self.task)
        rows = np.repeat(np.arange(len(active)), active.shape[1])
        entries = np.ones(active.size, np.float32), (rows, active.ravel())
        features = sparse.csr_array(entries, shape=(self._states, layer.slots))
        return features, features.T, (features @ features.T).toarray()

    def shape(self, layers: Sequence[TileLayer]) -> Hashable:
        return None

    def shared(self, layers: Sequence[TileLayer]) -> Tree:
        return self._transitions

    def pack(self, layers: Sequence[TileLayer], weights: Weights) -> Packed:
        _, trials, actions = weights[0].shape
        values = np.zeros((self._states, trials * actions), np.float32)
        overlap = np.zeros((self._states, self._states), np.float32)
        for layer, layer_weights in zip(layers, weights, strict=True):
            features, _, shared_tiles = self._matrices(layer)
            values += features @ layer_weights.reshape(layer.slots, -1)
            overlap += shared_tiles
        overlap *= self.step_size(len(layers))
        return Packed(overlap, values.T.reshape(trials, actions, self._states))

    def unpack(self, layers: Sequence[TileLayer], weights: Weights, learned: np.ndarray) -> Weights:
        updates = np.multiply(
            learned.reshape(-1, self._states).T, self.step_size(len(layers)), order="C"
        )
        return tuple(
            before + (self._matrices(layer)[1] @ updates).reshape(before.shape)
            for layer, before in zip(layers, weights, strict=True)
        )

    @staticmethod
    def build(spec: LoopSpec, shared: Tree, groups: Tree, group: jax.Array) -> tuple[World, Traces]:
        return _TabulatedWorld(shared), StateTraces(spec, groups, group)


class LargeTabulatedEngine(WeightSpaceEngine):
    """Looks up each state's slots, and learns on the weights."""

    def world_data(self) -> Tree:
        assert self.task.transitions
        return _transitions(self.task, bucket(len(self.task.transitions), 16))

    def feature_data(self, layers: Sequence[TileLayer], offsets: np.ndarray, rows: int) -> Tree:
        return self.listed_slots(self.task, layers, offsets, rows)

    @staticmethod
    def build(spec: LoopSpec, shared: Tree, groups: Tree, group: jax.Array) -> tuple[World, Traces]:
        world = _TabulatedWorld(shared[0], groups, group)
        return world, WeightSpaceEngine.traces(spec, shared, world)
