"""Action values with lazy eligibility traces.

The textbook update, `z = γλ z + φ; w += δ z`, touches every weight at every step. Instead, keep
`w = base + gain * trace` with one scalar `gain`. With `scale = (γλ)^t`, a step is

    base -= (gain / scale) φ;  trace += φ / scale;  gain += δ scale

which touches only the features φ. A fold adds `gain * trace` to `base` and restarts the gain at 0.
"""

import dataclasses
import functools
import operator
from typing import NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.xla.arrays import Index, Tree
from jaxcur.xla.indexing import count_up, get, modify, put

Memory: TypeAlias = Tree  # What changes while an agent learns.


class TraceWrite(NamedTuple):
    """What one step adds to the base and to the trace: its features times a factor for each."""

    features: jax.Array
    action: jax.Array
    base: jax.Array
    trace: jax.Array


class Traces(Protocol):
    def open(self, start: jax.Array) -> Memory:
        """Returns the memory of an agent that enters the task."""

    def close(self, memory: Memory) -> jax.Array:
        """Returns what the engine needs to update the agent's layers."""

    def values(self, memory: Memory, features: jax.Array, gain: jax.Array) -> list[jax.Array]:
        """Returns the value of each action."""

    def value(
        self, memory: Memory, features: jax.Array, action: Index, gain: jax.Array
    ) -> jax.Array: ...

    def add(self, memory: Memory, write: TraceWrite) -> Memory: ...

    def note(self, memory: Memory, write: TraceWrite, t: jax.Array) -> Memory:
        """Keeps what the next fold needs to know of step `t`."""

    def fold(
        self,
        memory: Memory,
        gain: jax.Array,
        t: jax.Array,
        scale: jax.Array,
        continues: jax.Array | bool,
    ) -> Memory:
        """Folds after `t` steps. The traces are scaled if the episode goes on, else cleared."""


@dataclasses.dataclass(frozen=True)
class StateTraces:
    """Learns in state space, at a cost that does not depend on the layers.

    φ is a row of `overlap`: the step size times the tiles that two states share. The memory holds
    the values, [A, S], and if the agent is kept, also the summed updates of each action and state.
    """

    spec: LoopSpec
    overlap: jax.Array  # [groups, S, S]
    group: jax.Array

    def open(self, start: jax.Array) -> Memory:
        zeros = jnp.zeros_like(start)
        return [(start, zeros), (zeros, zeros)] if self.spec.keep_agents else [(start, zeros)]

    def close(self, memory: Memory) -> jax.Array:
        return memory[1][0]

    def values(self, memory: Memory, features: jax.Array, gain: jax.Array) -> list[jax.Array]:
        return [
            self.value(memory, features, action, gain) for action in range(self.spec.action_count)
        ]

    def value(
        self, memory: Memory, features: jax.Array, action: Index, gain: jax.Array
    ) -> jax.Array:
        base, trace = memory[0]
        return get(base, action, features) + gain * get(trace, action, features)

    def add(self, memory: Memory, write: TraceWrite) -> Memory:
        row = get(self.overlap, self.group, write.features)
        values = tuple(
            modify(half, functools.partial(jnp.add, factor * row[None]), write.action)
            for half, factor in zip(memory[0], [write.base, write.trace], strict=True)
        )
        if not self.spec.keep_agents:
            return [values]
        place = write.action, write.features
        updates = tuple(
            modify(half, functools.partial(jnp.add, factor), *place)
            for half, factor in zip(memory[1], [write.base, write.trace], strict=True)
        )
        return [values, updates]

    def note(self, memory: Memory, write: TraceWrite, t: jax.Array) -> Memory:
        return memory

    def fold(
        self,
        memory: Memory,
        gain: jax.Array,
        t: jax.Array,
        scale: jax.Array,
        continues: jax.Array | bool,
    ) -> Memory:
        factor = jnp.where(continues, scale, 0)
        return [(base + gain * trace, factor * trace) for base, trace in memory]


@dataclasses.dataclass(frozen=True)
class WeightTraces:
    """Learns on the weights, at a cost that depends only on the number of active tiles.

    Features are [layers, tilings] slots. The memory holds each weight's base and trace side by
    side, [slots, A, 2], and a ring of the latest writes. A fold replays the ring, and so revisits
    only what the episode touched.
    """

    spec: LoopSpec
    step_size: jax.Array
    layers: jax.Array  # How many rows of the features are in use.
    shape: tuple[int, int]  # Of the features.

    @property
    def _lanes(self) -> int:
        """The actions, padded so that a row is a whole number of vector registers."""
        return -(-self.spec.action_count // 4) * 4

    def open(self, start: jax.Array) -> Memory:
        ring = self.spec.ring
        weights = jnp.pad(
            start[..., None], [(0, 0), (0, self._lanes - self.spec.action_count), (0, 1)]
        )
        seen, taken = jnp.zeros((ring, *self.shape), jnp.uint32), jnp.zeros(ring, jnp.uint32)
        return weights, seen, taken, jnp.zeros(ring, jnp.float32)

    def close(self, memory: Memory) -> jax.Array:
        return memory[0][:, : self.spec.action_count, 0]

    def values(self, memory: Memory, features: jax.Array, gain: jax.Array) -> list[jax.Array]:
        total = self._sum(memory[0], features)
        return [
            total[action, 0] + gain * total[action, 1] for action in range(self.spec.action_count)
        ]

    def value(
        self, memory: Memory, features: jax.Array, action: Index, gain: jax.Array
    ) -> jax.Array:
        total = self._sum(memory[0], features, action)
        return total[0] + gain * total[1]

    def add(self, memory: Memory, write: TraceWrite) -> Memory:
        return self._update(memory[0], write, clear=False), *memory[1:]

    def note(self, memory: Memory, write: TraceWrite, t: jax.Array) -> Memory:
        weights, seen, taken, factors = memory
        at = t % np.uint32(len(taken))
        seen, taken = put(seen, write.features, at), put(taken, write.action, at)
        return weights, seen, taken, put(factors, write.trace, at)

    def fold(
        self,
        memory: Memory,
        gain: jax.Array,
        t: jax.Array,
        scale: jax.Array,
        continues: jax.Array | bool,
    ) -> Memory:
        weights, seen, taken, factors = memory
        ring = np.uint32(len(taken))

        def fold_mark(at: jax.Array, weights: jax.Array) -> jax.Array:
            write = TraceWrite(
                get(seen, at), get(taken, at), gain * get(factors, at), jnp.float32(0)
            )
            return self._update(weights, write, clear=True)

        def retrace(
            age: jax.Array, carry: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            weights, rescaled = carry
            at = (t - 1 - age) % ring
            factor = jnp.where(age < alive, scale * get(factors, at), 0)
            write = TraceWrite(get(seen, at), get(taken, at), jnp.float32(0), factor)
            rescaled = modify(rescaled, functools.partial(jnp.add, factor), at)
            return self._update(weights, write, clear=False), rescaled

        weights = count_up(0, jnp.minimum(t, ring), fold_mark, weights)
        if not self.spec.folds_midway:
            return weights, seen, taken, factors
        alive = jnp.where(continues, jnp.minimum(t, self.spec.trace_horizon), 0)
        cleared = weights, jnp.zeros_like(factors)
        weights, rescaled = count_up(0, alive, retrace, cleared)
        return weights, seen, taken, rescaled

    def _sum(self, weights: jax.Array, features: jax.Array, *action: Index) -> jax.Array:
        def add_layer(layer: jax.Array, total: jax.Array) -> jax.Array:
            rows = [get(weights, get(features, layer, k), *action) for k in range(self.shape[1])]
            return total + functools.reduce(operator.add, rows)

        zeros = jnp.zeros(weights.shape[1 + len(action) :], jnp.float32)
        return count_up(0, self.layers, add_layer, zeros)

    def _update(self, weights: jax.Array, write: TraceWrite, *, clear: bool) -> jax.Array:
        """Applies a write to its weights, and then clears their traces if asked."""
        is_base = (np.arange(2) == 0)[None, None]
        change = jnp.where(is_base, write.base, write.trace) * self.step_size

        def update(pairs: jax.Array) -> jax.Array:
            return jnp.where(is_base, pairs + change, 0) if clear else pairs + change

        def update_layer(layer: jax.Array, weights: jax.Array) -> jax.Array:
            for tiling in range(self.shape[1]):
                at = get(write.features, layer, tiling), write.action
                weights = modify(weights, update, *at)
            return weights

        return count_up(0, self.layers, update_layer, weights)
