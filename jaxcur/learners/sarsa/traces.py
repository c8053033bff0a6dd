"""An agent's memory while it learns: action values with lazy eligibility traces.

The weights are kept as `w = base + gain * trace`, where `gain` is a scalar. A step then changes the
base and the trace only at its own features. `sarsa_update` in step.py shows that this equals the
textbook's update.

A step divides by `scale = (γλ)^t`, which loses precision as t grows. So every few steps, and at the
end of an episode, a *fold* starts both scalars afresh without changing w or the textbook's z:

    base += gain * trace;  trace *= scale;  gain = 0;  scale = 1

At the end of an episode, the fold sets the trace to 0 instead.
"""

import dataclasses
import functools
import operator
from typing import NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.learners.sarsa.settings import LoopSpec
from jaxcur.xla.arrays import Array, Index, Tree
from jaxcur.xla.indexing import count_up, get, modify, put

Memory: TypeAlias = Tree  # What changes while an agent learns. Each `Traces` has its own type.


def lazy_value(base: jax.Array, gain: jax.Array, trace: jax.Array) -> jax.Array:
    """Returns the weight or the action value that a base and a trace stand for."""
    return base + gain * trace


class TraceWrite(NamedTuple):
    """What one step adds to the base and to the trace: αφ(s, a) times a factor for each."""

    features: jax.Array  # The features of the state s.
    action: jax.Array
    base: jax.Array
    trace: jax.Array


class Traces(Protocol):
    """Reads and writes one agent's memory. The methods return a new memory, and change none."""

    def open(self, start: jax.Array) -> Memory:
        """Returns the memory of an agent that enters a task with these weights or values."""

    def close(self, memory: Memory) -> jax.Array:
        """Takes a folded memory, and returns what `Engine.unpack` makes the new weights from."""

    def values(self, memory: Memory, features: jax.Array, gain: jax.Array) -> list[jax.Array]:
        """Returns Q(s, a) for each action, in the state that has these features."""

    def value(
        self, memory: Memory, features: jax.Array, action: Index, gain: jax.Array
    ) -> jax.Array:
        """Returns Q(s, a) for a single action."""

    def add(self, memory: Memory, write: TraceWrite) -> Memory:
        """Applies a step's write to the base and the trace."""

    def note(self, memory: Memory, write: TraceWrite, t: jax.Array) -> Memory:
        """Records what the next fold needs to know of step `t`."""

    def fold(
        self,
        memory: Memory,
        gain: jax.Array,
        t: jax.Array,
        scale: jax.Array,
        continues: jax.Array | bool,
    ) -> Memory:
        """Folds after `t` steps. The traces are scaled if the episode goes on, else cleared."""


class LazyTable(NamedTuple):
    """Entries whose values are `base + gain * trace`. Both arrays have the same shape."""

    base: jax.Array
    trace: jax.Array


class StateMemory(NamedTuple):
    """The memory of `StateTraces`. Each array is [A, S]."""

    values: LazyTable  # Q(s, a).
    # The updates that were made at each action and state, summed without α. The weights can be
    # recovered from these sums, so they are None unless the agent is kept.
    updates: LazyTable | None


@dataclasses.dataclass(frozen=True)
class StateTraces:
    """Learns in state space: on the values of all states, whatever the number of layers.

    Adding αφ(s, a) to the weights raises Q(s', a) by α times the number of tiles that s and s'
    share. So a row of `overlaps` takes the place of αφ.

    Attributes:
      overlaps: [groups, S, S], α times the number of tiles that two states share.
      group: The agent's index into `overlaps`.
    """

    spec: LoopSpec
    overlaps: jax.Array
    group: jax.Array

    def open(self, start: jax.Array) -> StateMemory:
        zeros = jnp.zeros_like(start)
        updates = LazyTable(zeros, zeros) if self.spec.keep_agents else None
        return StateMemory(LazyTable(start, zeros), updates)

    def close(self, memory: StateMemory) -> jax.Array:
        assert memory.updates is not None
        return memory.updates.base

    def values(self, memory: StateMemory, features: jax.Array, gain: jax.Array) -> list[jax.Array]:
        actions = range(self.spec.action_count)
        return [self.value(memory, features, action, gain) for action in actions]

    def value(
        self, memory: StateMemory, features: jax.Array, action: Index, gain: jax.Array
    ) -> jax.Array:
        base, trace = memory.values
        return lazy_value(get(base, action, features), gain, get(trace, action, features))

    def add(self, memory: StateMemory, write: TraceWrite) -> StateMemory:
        overlap = get(self.overlaps, self.group, write.features)
        values = LazyTable(
            base=add_at(memory.values.base, write.base * overlap[None], write.action),
            trace=add_at(memory.values.trace, write.trace * overlap[None], write.action),
        )
        if memory.updates is None:
            return StateMemory(values, None)
        updates = LazyTable(
            base=add_at(memory.updates.base, write.base, write.action, write.features),
            trace=add_at(memory.updates.trace, write.trace, write.action, write.features),
        )
        return StateMemory(values, updates)

    def note(self, memory: StateMemory, write: TraceWrite, t: jax.Array) -> StateMemory:
        return memory

    def fold(
        self,
        memory: StateMemory,
        gain: jax.Array,
        t: jax.Array,
        scale: jax.Array,
        continues: jax.Array | bool,
    ) -> StateMemory:
        kept = jnp.where(continues, scale, 0)

        def folded(table: LazyTable) -> LazyTable:
            return LazyTable(lazy_value(table.base, gain, table.trace), kept * table.trace)

        values = folded(memory.values)
        return StateMemory(values, None if memory.updates is None else folded(memory.updates))


def add_at(array: jax.Array, change: jax.Array, *index: Index) -> jax.Array:
    """Returns `array.at[index].add(change)`, in a form that XLA compiles to a load and a store."""
    return modify(array, functools.partial(jnp.add, change), *index)


class Ring(NamedTuple):
    """An episode's latest steps. Step t is in row t modulo `LoopSpec.ring_size`."""

    features: Array  # [ring size, layers, tilings]
    actions: Array  # [ring size]
    factors: Array  # [ring size] the factor with which each step stands in the trace


class WeightMemory(NamedTuple):
    """The memory of `WeightTraces`."""

    weights: jax.Array  # [slots, A, 2] each weight's base and trace, side by side
    ring: Ring

    @classmethod
    def for_reading(cls, weights: jax.Array) -> "WeightMemory":
        """Returns a memory with an empty ring, which is enough to compute action values."""
        empty = np.zeros(0)
        return cls(weights, Ring(empty, empty, empty))


@dataclasses.dataclass(frozen=True)
class WeightTraces:
    """Learns on the weights, at a cost that depends only on the number of active tiles.

    A state's features are its [layers, tilings] slots. A fold replays the ring of the latest steps,
    and so revisits only the weights that the episode touched.

    Attributes:
      step_size: α.
      layer_count: How many rows of the features are in use. The other rows are padding.
      features_shape: The rows and the tilings of the features.
    """

    spec: LoopSpec
    step_size: jax.Array
    layer_count: jax.Array
    features_shape: tuple[int, int]

    def open(self, start: jax.Array) -> WeightMemory:
        # The actions are padded so that a slot fills a whole number of vector registers.
        padding = -self.spec.action_count % 4
        weights = jnp.pad(start[..., None], [(0, 0), (0, padding), (0, 1)])
        size = self.spec.ring_size
        ring = Ring(
            features=jnp.zeros((size, *self.features_shape), jnp.uint32),
            actions=jnp.zeros(size, jnp.uint32),
            factors=jnp.zeros(size, jnp.float32),
        )
        return WeightMemory(weights, ring)

    def close(self, memory: WeightMemory) -> jax.Array:
        return memory.weights[:, : self.spec.action_count, 0]

    def values(self, memory: WeightMemory, features: jax.Array, gain: jax.Array) -> list[jax.Array]:
        total = self._sum(memory.weights, features)
        actions = range(self.spec.action_count)
        return [lazy_value(total[action, 0], gain, total[action, 1]) for action in actions]

    def value(
        self, memory: WeightMemory, features: jax.Array, action: Index, gain: jax.Array
    ) -> jax.Array:
        total = self._sum(memory.weights, features, action)
        return lazy_value(total[0], gain, total[1])

    def add(self, memory: WeightMemory, write: TraceWrite) -> WeightMemory:
        return memory._replace(weights=self._update(memory.weights, write, clear=False))

    def note(self, memory: WeightMemory, write: TraceWrite, t: jax.Array) -> WeightMemory:
        row = t % np.uint32(len(memory.ring.actions))
        ring = Ring(
            features=put(memory.ring.features, write.features, row),
            actions=put(memory.ring.actions, write.action, row),
            factors=put(memory.ring.factors, write.trace, row),
        )
        return memory._replace(ring=ring)

    def fold(
        self,
        memory: WeightMemory,
        gain: jax.Array,
        t: jax.Array,
        scale: jax.Array,
        continues: jax.Array | bool,
    ) -> WeightMemory:
        """Moves each recorded step's share into the base, and then builds the scaled traces anew.

        A weight may be in several steps, so scaling its trace in place would scale it many times.
        """
        ring = memory.ring
        size = np.uint32(len(ring.actions))

        def fold_step(row: jax.Array, weights: jax.Array) -> jax.Array:
            write = TraceWrite(
                features=get(ring.features, row),
                action=get(ring.actions, row),
                base=gain * get(ring.factors, row),
                trace=jnp.float32(0),
            )
            return self._update(weights, write, clear=True)

        weights = count_up(0, jnp.minimum(t, size), fold_step, memory.weights)
        if not self.spec.folds_midway:
            return WeightMemory(weights, ring)
        kept_steps = jnp.where(continues, jnp.minimum(t, self.spec.trace_horizon), 0)

        def retrace(
            age: jax.Array, carry: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            weights, factors = carry
            row = (t - 1 - age) % size
            factor = jnp.where(age < kept_steps, scale * get(ring.factors, row), 0)
            write = TraceWrite(
                features=get(ring.features, row),
                action=get(ring.actions, row),
                base=jnp.float32(0),
                trace=factor,
            )
            factors = add_at(factors, factor, row)
            return self._update(weights, write, clear=False), factors

        weights, factors = count_up(0, kept_steps, retrace, (weights, jnp.zeros_like(ring.factors)))
        return WeightMemory(weights, ring._replace(factors=factors))

    def _sum(self, weights: jax.Array, features: jax.Array, *action: Index) -> jax.Array:
        """Sums the bases and the traces of the active slots: [A, 2], or [2] for one action."""
        _, tilings = self.features_shape

        def add_layer(layer: jax.Array, total: jax.Array) -> jax.Array:
            tiles = [get(weights, get(features, layer, k), *action) for k in range(tilings)]
            return total + functools.reduce(operator.add, tiles)

        zeros = jnp.zeros(weights.shape[1 + len(action) :], jnp.float32)
        return count_up(0, self.layer_count, add_layer, zeros)

    def _update(self, weights: jax.Array, write: TraceWrite, *, clear: bool) -> jax.Array:
        """Applies a write to the weights. With `clear`, the traces that it touches become 0."""
        _, tilings = self.features_shape
        is_base = (np.arange(2) == 0)[None, None]
        change = jnp.where(is_base, write.base, write.trace) * self.step_size

        def update(pair: jax.Array) -> jax.Array:
            return jnp.where(is_base, pair + change, 0) if clear else pair + change

        def update_layer(layer: jax.Array, weights: jax.Array) -> jax.Array:
            for tiling in range(tilings):
                slot = get(write.features, layer, tiling)
                weights = modify(weights, update, slot, write.action)
            return weights

        return count_up(0, self.layer_count, update_layer, weights)
