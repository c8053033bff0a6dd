"""The tabulated engine, for finite deterministic tasks: every step is a look-up."""

import dataclasses
import functools
import itertools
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
    Item,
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
    One block-diagonal Φ serves all layers of a batch, so that Python has little to do for each.
    """

    def __init__(self, task: Task, alpha: float, tilings: int) -> None:
        super().__init__(task, alpha, tilings)
        assert task.transitions
        states = len(task.transitions)
        # Fewer sizes mean fewer compilations, and a shorter row means a faster step.
        self._states = bucket(states, 32) if states <= 64 else -(-states // 32) * 32
        self._transitions = _transitions(task, self._states)
        self._overlap = functools.cache(self._shared_tiles)

    def _shared_tiles(self, layer: TileLayer) -> np.ndarray:
        overlap, active = np.zeros((self._states,) * 2, np.float32), layer.active(self.task)
        overlap[: len(active), : len(active)] = sum(x[:, None] == x for x in active.T)
        return overlap

    def shape(self, layers: Sequence[TileLayer]) -> Hashable:
        return None

    def shared(self, layers: Sequence[TileLayer]) -> Tree:
        return self._transitions

    def pack(self, items: Sequence[Item]) -> Packed:
        layers = [layer for item in items for layer in item.layers]
        depths = np.array([len(item.layers) for item in items])
        firsts, step_sizes = depths.cumsum() - depths, self.step_size(depths)[:, None, None]
        weights = np.concatenate([own for item in items for own in item.weights])
        slots, trials, actions = weights.shape
        edges = [0, *itertools.accumulate(layer.slots for layer in layers)]
        features = self._features(layers, edges)
        parts = (features @ weights.reshape(slots, -1)).reshape(len(layers), -1, trials * actions)
        values = parts[firsts]
        for depth in range(1, depths.max()):
            values[depths > depth] += parts[firsts[depths > depth] + depth]
        states = parts.shape[1]
        starts = np.zeros((len(items), trials * actions, self._states), np.float32)
        starts[..., :states] = values.swapaxes(1, 2)
        overlaps = [functools.reduce(np.add, map(self._overlap, item.layers)) for item in items]

        def unpack(learned: np.ndarray) -> list[Weights]:
            updates = learned.reshape(starts.shape)[..., :states].swapaxes(1, 2) * step_sizes
            changes = features.T @ updates.repeat(depths, axis=0).reshape(-1, trials * actions)
            after = weights + changes.reshape(weights.shape)
            # Copies, because a view would keep the whole batch alive.
            each = (after[first:stop].copy() for first, stop in itertools.pairwise(edges))
            return [tuple(itertools.islice(each, depth)) for depth in depths]

        shaped = starts.reshape(-1, actions, self._states)
        return Packed(np.array(overlaps) * step_sizes, shaped, unpack)

    def _features(self, layers: Sequence[TileLayer], edges: Sequence[int]) -> sparse.sparray:
        """Returns Φ, [layers × states, slots]."""
        active = np.array([layer.active(self.task) for layer in layers], np.int32)
        columns = (active + np.array(edges[:-1], np.int32)[:, None, None]).ravel()
        rows = np.arange(0, len(columns) + 1, self._tilings, dtype=np.int32)
        entries = np.ones(len(columns), np.float32), columns, rows
        return sparse.csr_array(entries, shape=(len(rows) - 1, edges[-1]))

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
