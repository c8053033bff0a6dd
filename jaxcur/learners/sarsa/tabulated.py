"""The tabulated engine, for finite deterministic tasks: every step is a look-up."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxcur.envs.protocol import State, Transition
from jaxcur.envs.task import Task
from jaxcur.learners.sarsa.engine import Engine, Item, Weights, WeightSpaceEngine
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.step import World
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.traces import StateTraces, Traces
from jaxcur.xla.arrays import Array, Tree, bucket, pad_rows
from jaxcur.xla.indexing import flat_get

# State space costs O(states) a step and weight space O(active tiles). They cross near here.
MAX_STATE_SPACE = 320


@dataclasses.dataclass(frozen=True)
class TabulatedWorld:
    """A state is a row of the tables. Without `slots`, it is also its own features."""

    transitions: tuple[Array, ...]  # [S, A] successor, reward, terminal and perhaps success
    slots: jax.Array | None = None  # [groups, S, layers, tilings]
    group: jax.Array | None = None
    task: tuple[jax.Array, ...] = ()  # Its index, if the tables are [tasks, S, A].

    def reset(self, stream: jax.Array) -> jax.Array:
        return jnp.uint32(0)

    def step(self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array) -> Transition:
        return self.transition(stream, t, state, action)[:3]

    def transition(
        self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array
    ) -> Transition:
        return tuple(flat_get(table, *self.task, state, action) for table in self.transitions)

    def features(self, state: State) -> jax.Array:
        if self.slots is None or self.group is None:
            return state
        return flat_get(self.slots, self.group, state)


def _transitions(task: Task, rows: int) -> tuple[np.ndarray, ...]:
    assert task.transitions
    arrays = task.transitions.successor, task.transitions.reward, task.transitions.terminal
    return tuple(pad_rows(array, rows) for array in arrays)


class _View(NamedTuple):
    """A layer as one task sees it."""

    active: np.ndarray  # [tilings, states] slots
    used: np.ndarray  # The distinct ones among them.
    users: sparse.csr_array  # [used, S] Φᵀ
    overlap: np.ndarray  # [S, S] Φ Φᵀ


class SmallTabulatedEngine(Engine):
    """Learns in state space. With Φ[s, slot] = 1 where state s uses that slot:

    values start as Φ w, two states overlap by Φ Φᵀ, and summed updates c go back as w += Φᵀ c.
    """

    def __init__(self, task: Task, alpha: float, tilings: int) -> None:
        super().__init__(task, alpha, tilings)
        assert task.transitions
        states = len(task.transitions)
        # LLVM unrolls a shorter row into scalar code, which is slower than vectors over 64.
        self._states = max(64, -(-states // 16) * 16)
        self._transitions = _transitions(task, self._states)
        self._view = functools.cache(self._make_view)

    def _make_view(self, layer: TileLayer) -> _View:
        active = layer.active(self.task)
        used, rows = np.unique(active.ravel(), return_inverse=True)
        entries = np.ones(active.size, np.float32), (rows, np.arange(active.size) // self._tilings)
        users = sparse.csr_array(entries, shape=(len(used), self._states))
        return _View(
            active.T.astype(np.intp), used.astype(np.intp), users, (users.T @ users).toarray()
        )

    def world_data(self) -> Tree:
        return self._transitions

    def group_data(self, layers: Sequence[TileLayer], rows: int | None = None) -> Tree:
        return sum(self._view(layer).overlap for layer in layers) * self.step_size(len(layers))

    def start_shape(self, layers: Sequence[TileLayer]) -> tuple[int, int]:
        return len(self.task.domain.actions), self._states

    def write_start(self, item: Item, out: np.ndarray) -> None:
        pairs = zip(map(self._view, item.layers), item.weights, strict=True)
        values = functools.reduce(np.add, (w.take(v.active, axis=0).sum(0) for v, w in pairs))
        out[..., : len(values)] = values.transpose(1, 2, 0)

    def unpack(self, item: Item, learned: np.ndarray) -> Weights:
        summed = learned[..., : self._states].reshape(-1, self._states).T
        updates = np.multiply(summed, self.step_size(len(item.layers)), order="C")
        weights = tuple(layer.copy() for layer in item.weights)
        for view, after in zip(map(self._view, item.layers), weights, strict=True):
            after.reshape(len(after), -1)[view.used] += view.users @ updates
        return weights

    def shape(self, layers: Sequence[TileLayer]) -> Hashable:
        return None

    def shared(self, layers: Sequence[TileLayer]) -> Tree:
        return self._transitions

    @staticmethod
    def build(spec: LoopSpec, shared: Tree, groups: Tree, group: jax.Array) -> tuple[World, Traces]:
        return TabulatedWorld(shared), StateTraces(spec, groups, group)


class LargeTabulatedEngine(WeightSpaceEngine):
    """Looks up each state's slots, and learns on the weights."""

    def world_data(self) -> Tree:
        assert self.task.transitions
        return _transitions(self.task, bucket(len(self.task.transitions), 16))

    def feature_data(self, layers: Sequence[TileLayer], offsets: np.ndarray, rows: int) -> Tree:
        return self.listed_slots(self.task, layers, offsets, rows)

    @staticmethod
    def build(spec: LoopSpec, shared: Tree, groups: Tree, group: jax.Array) -> tuple[World, Traces]:
        world = TabulatedWorld(shared[0], groups, group)
        return world, WeightSpaceEngine.traces(spec, shared, world)
