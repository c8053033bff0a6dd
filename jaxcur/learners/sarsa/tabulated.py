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
from jaxcur.learners.sarsa.engine import Engine, Item, Packed, Weights, WeightSpaceEngine
from jaxcur.learners.sarsa.episodes import World
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.traces import StateTraces, Traces
from jaxcur.xla.arrays import Tree, bucket, pad_rows
from jaxcur.xla.indexing import get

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

    def shape(self, layers: Sequence[TileLayer]) -> Hashable:
        return None

    def shared(self, layers: Sequence[TileLayer]) -> Tree:
        return self._transitions

    def pack(self, items: Sequence[Item]) -> Packed:
        _, trials, actions = items[0].weights[0].shape
        starts = np.zeros((len(items), trials, actions, self._states), np.float32)
        overlaps = np.empty((len(items), self._states, self._states), np.float32)
        for start, overlap, (layers, weights) in zip(starts, overlaps, items, strict=True):
            views = list(map(self._view, layers))
            pairs = zip(views, weights, strict=True)
            values = functools.reduce(np.add, (w.take(v.active, axis=0).sum(0) for v, w in pairs))
            start[..., : len(values)] = values.transpose(1, 2, 0)
            np.multiply(sum(view.overlap for view in views), self.step_size(len(views)), overlap)
        unpack = functools.partial(self._unpack, items)
        return Packed(overlaps, starts.reshape(-1, actions, self._states), unpack)

    def _unpack(self, items: Sequence[Item], learned: np.ndarray) -> list[Weights]:
        results = []
        for (layers, weights), own in zip(items, np.split(learned, len(items)), strict=True):
            updates = np.multiply(
                own.reshape(-1, self._states).T, self.step_size(len(layers)), order="C"
            )
            results.append(tuple(layer.copy() for layer in weights))
            for view, after in zip(map(self._view, layers), results[-1], strict=True):
                after.reshape(len(after), -1)[view.used] += view.users @ updates
        return results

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
