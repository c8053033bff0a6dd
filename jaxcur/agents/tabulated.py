"""The tabulated engine, for finite deterministic tasks: every step is a table look-up."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxcur.agents.engine import Engine, Packed, Weights, WeightSpaceEngine, bucket, pad_rows
from jaxcur.agents.episodes import World
from jaxcur.agents.indexing import get
from jaxcur.agents.rules import Rules
from jaxcur.agents.tiles import TileLayer
from jaxcur.agents.traces import StateTraces, Traces
from jaxcur.domains.task import Task

# State space costs O(states) a step and weight space O(active tiles). They cross near here.
MAX_STATE_SPACE = 320


@dataclasses.dataclass(frozen=True)
class _TableWorld:
    tables: tuple[jax.Array, ...]  # [S, A] successor, reward and terminal
    slots: jax.Array | None = None  # [groups, S, layers, tilings]
    group: jax.Array | None = None
    deterministic = True

    def reset(self, stream: jax.Array) -> jax.Array:
        return jnp.uint32(0)

    def step(self, stream: jax.Array, t: jax.Array, state: Any, action: Any) -> tuple[Any, ...]:
        return tuple(get(table, state, action) for table in self.tables)

    def features(self, state: Any) -> jax.Array:
        return state if self.slots is None else get(self.slots, self.group, state)


def _tables(task: Task, rows: int) -> tuple[np.ndarray, ...]:
    assert task.transitions
    tables = task.transitions.successor, task.transitions.reward, task.transitions.terminal
    return tuple(pad_rows(table, rows) for table in tables)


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
        self._tables = _tables(task, self._states)
        self._matrices = functools.cache(self._compute_matrices)

    def _compute_matrices(self, layer: TileLayer) -> tuple[Any, Any, np.ndarray]:
        active = layer.active(self.task)
        rows = np.repeat(np.arange(len(active)), active.shape[1])
        entries = np.ones(active.size, np.float32), (rows, active.ravel())
        features = sparse.csr_array(entries, shape=(self._states, layer.slots))
        return features, features.T, (features @ features.T).toarray()

    def shape(self, layers: Sequence[TileLayer]) -> Any:
        return None

    def shared(self, layers: Sequence[TileLayer]) -> Any:
        return self._tables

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
    def build(rules: Rules, shared: Any, groups: Any, group: jax.Array) -> tuple[World, Traces]:
        return _TableWorld(shared), StateTraces(rules, groups, group)


class LargeTabulatedEngine(WeightSpaceEngine):
    """Looks up each state's slots, and learns on the weights."""

    def world_data(self) -> Any:
        assert self.task.transitions
        return _tables(self.task, bucket(len(self.task.transitions), 16))

    def feature_data(self, layers: Sequence[TileLayer], offsets: np.ndarray, rows: int) -> Any:
        return self.listed_slots(self.task, layers, offsets, rows)

    @staticmethod
    def build(rules: Rules, shared: Any, groups: Any, group: jax.Array) -> tuple[World, Traces]:
        world = _TableWorld(shared[0], groups, group)
        return world, WeightSpaceEngine.traces(rules, shared, world)
