"""The three engines, each of which takes a task and an agent's weights into compiled code and back.

    Engine                 Takes a step by           Learns on
    SmallTabulatedEngine   a look-up in tables       the values of all states
    LargeTabulatedEngine   a look-up in tables       the weights
    DirectEngine           calling the domain        the weights

All three leave the same weights, but for rounding. Their methods run in NumPy, except `build`.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxcur.envs.dynamics import DomainArgument
from jaxcur.envs.task import Task
from jaxcur.learners.features import inputs_of
from jaxcur.learners.sarsa.settings import LoopSpec
from jaxcur.learners.sarsa.step import World
from jaxcur.learners.sarsa.tiles import TileLayer, bounds_of, clipping_of
from jaxcur.learners.sarsa.traces import StateTraces, Traces, WeightTraces
from jaxcur.learners.sarsa.transfer import Weights
from jaxcur.learners.sarsa.worlds import (
    ComputedSlots,
    DomainWorld,
    FeatureData,
    ListedSlots,
    StateIndex,
    Tables,
    TabulatedWorld,
    features_shape,
    stacked,
)
from jaxcur.xla.arrays import Tree, bucket, pad_rows

# A step costs O(states) in state space, and O(active tiles) on the weights. They cross near here.
MAX_STATE_SPACE = 320

Dynamics: TypeAlias = Tables | DomainArgument
Build = Callable[[LoopSpec, Tree, Tree, jax.Array], tuple[World, Traces]]  # See `Engine.build`.


class Item(NamedTuple):
    """One curriculum's agents, with the layers themselves in place of their names."""

    layers: Sequence[TileLayer]
    weights: Weights


class Packed(NamedTuple):
    """Items of one shape, ready to train on a CPU."""

    groups: FeatureData  # [items, ...] from `Engine.group_data`
    starts: np.ndarray  # [items × trials, ...] from `Engine.write_start`


def feature_rows(layers: int) -> int:
    """Pads a number of layers, so that agents with few layers share a compilation."""
    return bucket(layers, 4)


def layer_offsets(layers: Sequence[TileLayer]) -> np.ndarray:
    """Returns the slot at which each layer begins, when all layers are in one array."""
    return np.cumsum([0, *(layer.slots for layer in layers[:-1])]).astype(np.uint32)


class Engine(abc.ABC):
    """Prepares agents to train in one task, and reads their new weights afterwards."""

    def __init__(self, task: Task, alpha: float, tilings: int) -> None:
        self.task = task
        self._alpha = alpha
        self._tilings = tilings

    def step_size(self, layer_count: int) -> np.float32:
        """Returns the textbook's α: the setting `alpha` over the number of active tiles."""
        return np.float32(self._alpha / (layer_count * self._tilings))

    @abc.abstractmethod
    def dynamics(self) -> Dynamics:
        """Returns the task's tables or its domain, as they enter compiled code."""

    @abc.abstractmethod
    def group_data(self, layers: Sequence[TileLayer], rows: int | None = None) -> FeatureData:
        """Returns what gives the features of agents with these layers, padded to `rows` layers."""

    @abc.abstractmethod
    def start_shape(self, layers: Sequence[TileLayer]) -> tuple[int, int]:
        """Returns the shape of what one agent learns on: [A, S] values, or [slots, A] weights."""

    @abc.abstractmethod
    def write_start(self, item: Item, out: np.ndarray) -> None:
        """Writes the item's agents into `out`, which holds [trials, *start_shape] zeros or more."""

    @abc.abstractmethod
    def unpack(self, item: Item, learned: np.ndarray) -> Weights:
        """Returns the item's new weights, given its [trials, ...] rows of `Record.learned`."""

    def ring_bytes(self, spec: LoopSpec, layers: Sequence[TileLayer]) -> int:
        """Returns the size of what an agent keeps of its latest steps."""
        return 0

    # The rest is for a CPU's kernel, in which all agents have one task and one shape.

    @abc.abstractmethod
    def shape_key(self, layers: Sequence[TileLayer]) -> Hashable:
        """Returns a key that is equal for agents that can share a call."""

    @abc.abstractmethod
    def shared(self, layers: Sequence[TileLayer]) -> Tree:
        """Returns the arrays that are common to all agents with that key, as `build` takes them."""

    def pack(self, items: Sequence[Item]) -> Packed:
        """Stacks items that have the same `shape_key`."""
        trials = items[0].weights[0].shape[1]
        shape = self.start_shape(items[0].layers)
        starts = np.zeros((len(items), trials, *shape), np.float32)
        for item, start in zip(items, starts, strict=True):
            self.write_start(item, start)
        groups = stacked([self.group_data(item.layers) for item in items])
        return Packed(groups, starts.reshape(-1, *shape))

    @staticmethod
    @abc.abstractmethod
    def build(spec: LoopSpec, shared: Tree, groups: Tree, group: jax.Array) -> tuple[World, Traces]:
        """Returns one agent's world and traces. It runs under `jit`.

        Args:
          spec: The loop's constants.
          shared: From the method `shared`.
          groups: The rows of `Packed.groups` for the items in the call.
          group: The agent's index into `groups`.
        """


class _LayerMatrices(NamedTuple):
    """A layer as one task sees it. Φ[s, slot] is 1 where state s uses the slot."""

    active: np.ndarray  # [tilings, states] the slots of each state
    used: np.ndarray  # The distinct slots in `active`.
    transposed: sparse.csr_array  # [used, S] Φᵀ
    overlap: np.ndarray  # [S, S] Φ Φᵀ


class SmallTabulatedEngine(Engine):
    """Learns in state space, for a finite deterministic task with few states.

    Let Φ[s, slot] be 1 where state s uses the slot. The values start as Φ w. An update at one state
    moves all values by a row of α Φ Φᵀ. At the end, the updates c that were summed for each state
    go back into the weights as w += α Φᵀ c.
    """

    def __init__(self, task: Task, alpha: float, tilings: int) -> None:
        super().__init__(task, alpha, tilings)
        assert task.transitions
        # LLVM unrolls a row of under 64 states into scalar code, which is slower than vectors.
        self._states = max(64, -(-len(task.transitions) // 16) * 16)
        self._tables = Tables.of(task, self._states)
        self._matrices = functools.cache(self._make_matrices)

    def _make_matrices(self, layer: TileLayer) -> _LayerMatrices:
        active = layer.active(self.task)
        used, rows = np.unique(active.ravel(), return_inverse=True)
        states = np.arange(active.size) // self._tilings
        ones = np.ones(active.size, np.float32)
        transposed = sparse.csr_array((ones, (rows, states)), shape=(len(used), self._states))
        return _LayerMatrices(
            active=active.T.astype(np.intp),
            used=used.astype(np.intp),
            transposed=transposed,
            overlap=(transposed.T @ transposed).toarray(),
        )

    def dynamics(self) -> Tables:
        return self._tables

    def group_data(self, layers: Sequence[TileLayer], rows: int | None = None) -> np.ndarray:
        overlap = functools.reduce(np.add, (self._matrices(layer).overlap for layer in layers))
        return overlap * self.step_size(len(layers))

    def start_shape(self, layers: Sequence[TileLayer]) -> tuple[int, int]:
        return len(self.task.domain.actions), self._states

    def write_start(self, item: Item, out: np.ndarray) -> None:
        layer_values = (
            weights.take(self._matrices(layer).active, axis=0).sum(axis=0)
            for layer, weights in zip(item.layers, item.weights, strict=True)
        )
        values = functools.reduce(np.add, layer_values)  # [states, trials, A]
        out[..., : len(values)] = values.transpose(1, 2, 0)

    def unpack(self, item: Item, learned: np.ndarray) -> Weights:
        summed = learned[..., : self._states].reshape(-1, self._states).T  # [S, trials × A]
        updates = np.multiply(summed, self.step_size(len(item.layers)), order="C")
        new_weights = tuple(weights.copy() for weights in item.weights)
        for layer, weights in zip(item.layers, new_weights, strict=True):
            matrices = self._matrices(layer)
            weights.reshape(len(weights), -1)[matrices.used] += matrices.transposed @ updates
        return new_weights

    def shape_key(self, layers: Sequence[TileLayer]) -> Hashable:
        return None  # The layers change no shape.

    def shared(self, layers: Sequence[TileLayer]) -> Tables:
        return self._tables

    @staticmethod
    def build(
        spec: LoopSpec, shared: Tables, groups: jax.Array, group: jax.Array
    ) -> tuple[World, Traces]:
        return TabulatedWorld(shared), StateTraces(spec, groups, group)


class _SharedOnWeights(NamedTuple):
    """What the agents of a CPU's call share, if they learn on the weights."""

    dynamics: Dynamics
    step_size: jax.Array | np.float32
    layer_count: jax.Array | np.uint32

    def traces(self, spec: LoopSpec, world: World) -> WeightTraces:
        step_size = jnp.asarray(self.step_size)
        layer_count = jnp.asarray(self.layer_count)
        return WeightTraces(spec, step_size, layer_count, features_shape(world))


class WeightSpaceEngine(Engine):
    """An engine that learns on the weights themselves, with all layers in one array."""

    @abc.abstractmethod
    def slot_data(self, layers: Sequence[TileLayer], offsets: np.ndarray, rows: int) -> FeatureData:
        """Returns what maps a state to its [rows, tilings] slots.

        Args:
          layers: The layers to read, which fill the first rows.
          offsets: The slot at which each of those layers begins in the agent's weights.
          rows: The number of rows, with padding.
        """

    def group_data(self, layers: Sequence[TileLayer], rows: int | None = None) -> FeatureData:
        return self.slot_data(layers, layer_offsets(layers), rows or feature_rows(len(layers)))

    def start_shape(self, layers: Sequence[TileLayer]) -> tuple[int, int]:
        return bucket(sum(layer.slots for layer in layers), 4096), len(self.task.domain.actions)

    def write_start(self, item: Item, out: np.ndarray) -> None:
        for offset, weights in zip(layer_offsets(item.layers), item.weights, strict=True):
            if weights.any():  # The new layer is still all zeros.
                out[:, offset : offset + len(weights)] = weights.swapaxes(0, 1)

    def unpack(self, item: Item, learned: np.ndarray) -> Weights:
        # The weights are copied, because a view would keep the whole padded batch alive.
        return tuple(
            learned[:, offset : offset + layer.slots].swapaxes(0, 1).copy()
            for offset, layer in zip(layer_offsets(item.layers), item.layers, strict=True)
        )

    def ring_bytes(self, spec: LoopSpec, layers: Sequence[TileLayer]) -> int:
        return 4 * spec.ring_size * feature_rows(len(layers)) * self._tilings

    def shape_key(self, layers: Sequence[TileLayer]) -> Hashable:
        return len(layers), self.start_shape(layers)

    def shared(self, layers: Sequence[TileLayer]) -> _SharedOnWeights:
        count = len(layers)
        return _SharedOnWeights(self.dynamics(), self.step_size(count), np.uint32(count))

    def _slots_of_listed_states(
        self, layers: Sequence[TileLayer], offsets: np.ndarray, rows: int
    ) -> np.ndarray:
        """Returns [S, rows, tilings] slots."""
        states, tilings = layers[0].active(self.task).shape
        slots = np.zeros((bucket(states, 16), rows, tilings), np.uint32)
        for row, (layer, offset) in enumerate(zip(layers, offsets, strict=True)):
            slots[:states, row] = layer.active(self.task) + offset
        return slots


class LargeTabulatedEngine(WeightSpaceEngine):
    """Looks up each transition and each state's slots, for a finite deterministic task."""

    def dynamics(self, *, with_success: bool = False) -> Tables:
        assert self.task.transitions
        states = bucket(len(self.task.transitions), 16)
        return Tables.of(self.task, states, with_success=with_success)

    def slot_data(self, layers: Sequence[TileLayer], offsets: np.ndarray, rows: int) -> np.ndarray:
        return self._slots_of_listed_states(layers, offsets, rows)

    @staticmethod
    def build(
        spec: LoopSpec, shared: _SharedOnWeights, groups: jax.Array, group: jax.Array
    ) -> tuple[World, Traces]:
        assert isinstance(shared.dynamics, Tables)
        world = TabulatedWorld(shared.dynamics, slots=groups, group=group)
        return world, shared.traces(spec, world)


class DirectEngine(WeightSpaceEngine):
    """Calls the domain's step function and tile-codes what it observes, for any task."""

    @functools.cached_property
    def _state_index(self) -> StateIndex:
        assert self.task.listing
        return StateIndex.of(self.task.listing.codes)

    def dynamics(self) -> DomainArgument:
        return DomainArgument.of(self.task.compiled_form())

    def slot_data(
        self, layers: Sequence[TileLayer], offsets: np.ndarray, rows: int
    ) -> ListedSlots | ComputedSlots:
        if self.task.listing:
            listed = self._slots_of_listed_states(layers, offsets, rows)
            return ListedSlots(self._state_index, listed)
        of_layers = [layer.formula(self.task) for layer in layers]
        padding = [of_layers[-1]] * (rows - len(layers))
        formulas = stacked(of_layers + padding)
        low, high = bounds_of(self.task).astype(np.float32)
        tilings = np.arange(self._tilings, dtype=np.uint32)
        return ComputedSlots(
            columns=np.array(list(inputs_of(self.task)), np.uint32),
            low=low,
            high=high,
            clipping=clipping_of(self.task).astype(np.float32),
            formulas=formulas,
            first_slots=pad_rows(offsets, rows)[:, None] + formulas.size[:, None] * tilings,
        )

    @staticmethod
    def build(
        spec: LoopSpec,
        shared: _SharedOnWeights,
        groups: ListedSlots | ComputedSlots,
        group: jax.Array,
    ) -> tuple[World, Traces]:
        assert isinstance(shared.dynamics, DomainArgument)
        world = DomainWorld(shared.dynamics.domain, groups, group)
        return world, shared.traces(spec, world)


def fastest_engine(task: Task) -> type[Engine]:
    """Returns the fastest kind of engine that can train a whole stage of this task."""
    if not task.transitions:
        return DirectEngine
    if len(task.transitions) > MAX_STATE_SPACE:
        return LargeTabulatedEngine
    return SmallTabulatedEngine


@dataclasses.dataclass(frozen=True, eq=False)
class Lesson:
    """A whole stage as the loops take it: a task's engine, the constants, and each episode's ε."""

    engine: Engine
    spec: LoopSpec
    epsilons: np.ndarray  # [episodes]

    @functools.cached_property
    def dynamics(self) -> Dynamics:
        """The task's tables, or its domain."""
        return self.engine.dynamics()
