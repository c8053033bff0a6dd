"""The lazy traces of `traces.py`, arranged for many agents under `vmap`.

On an accelerator each kernel costs microseconds, however little it does. So these classes have no
loops, and as few scatters as they can. Sums are written out in a fixed order, because XLA orders a
reduction by the size of the batch, and a result must not depend on that.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.step import Step
from jaxcur.learners.sarsa.traces import Memory, TraceWrite, WeightTraces
from jaxcur.xla.arrays import Index
from jaxcur.xla.indexing import flat_get, own_get, put

_UNROLLED_STEPS = 5  # Each trip of a loop costs some kernels of its own.


class _Table(NamedTuple):
    """Fields [states, actions]"""

    base: jax.Array
    trace: jax.Array


class _StateMemory(NamedTuple):
    values: _Table
    updates: _Table | None  # Summed for each state and action, if the agent is kept.
    writes: tuple[TraceWrite, ...] = ()  # Those of this burst, which are not yet in the tables.


@dataclasses.dataclass(frozen=True)
class VmappedStateTraces:
    """`StateTraces` whose steps only read.

    A write is put on a list, and a later step of the burst adds it to the few values that it reads.
    The fold at the end of the burst then applies the whole list, in one pass over the tables.
    """

    spec: LoopSpec
    overlap: jax.Array  # [groups, S, S]
    group: jax.Array

    def open(self, start: jax.Array) -> Memory:
        zeros = jnp.zeros_like(start.T)
        updates = _Table(zeros, zeros) if self.spec.keep_agents else None
        return _StateMemory(_Table(start.T, zeros), updates)

    def close(self, memory: Memory) -> jax.Array:
        return memory.updates.base.T

    def burst(self, step: Callable[[Step], Step], now: Step) -> Step:
        """Takes `spec.burst` steps, from a memory that has just been folded."""
        for _ in range(self.spec.burst):
            # Left to itself, XLA would repeat each step's work in the kernels of all later ones.
            memory, *rest = step(now)
            now = Step(memory, *lax.optimization_barrier(rest))
        return now

    def values(self, memory: Memory, features: jax.Array, gain: jax.Array) -> list[jax.Array]:
        return self._values(memory, features, range(self.spec.action_count), gain)

    def value(
        self, memory: Memory, features: jax.Array, action: Index, gain: jax.Array
    ) -> jax.Array:
        return self._values(memory, features, [action], gain)[0]

    def _values(
        self, memory: Memory, state: jax.Array, actions: Iterable[Index], gain: jax.Array
    ) -> list[jax.Array]:
        shared = [flat_get(self.overlap, self.group, w.features, state) for w in memory.writes]
        values = []
        for action in actions:
            place = state * self.spec.action_count + action
            entry = _Table._make(own_get(half, place) for half in memory.values)
            for write, overlap in zip(memory.writes, shared, strict=True):
                entry = _written(entry, write, action, overlap)
            values.append(entry.base + gain * entry.trace)
        return values

    def add(self, memory: Memory, write: TraceWrite) -> Memory:
        return memory._replace(writes=(*memory.writes, write))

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
        values, updates, writes = memory
        states, actions = (lax.broadcasted_iota(jnp.uint32, values.base.shape, i) for i in (0, 1))
        for write in writes:
            shared = flat_get(self.overlap, self.group, write.features)[:, None]
            values = _written(values, write, actions, shared)
            if updates:
                is_visited = (states == write.features).astype(jnp.float32)
                updates = _written(updates, write, actions, is_visited)

        def folded(table: _Table) -> _Table:
            return _Table(table.base + gain * table.trace, kept * table.trace)

        kept = jnp.where(continues, scale, 0)
        return _StateMemory(folded(values), updates and folded(updates))


@jax.jit  # A burst calls this hundreds of times, and this way it is traced only once.
def _written(table: _Table, write: TraceWrite, action: Index, overlap: jax.Array) -> _Table:
    """Applies a write to entries of `action`, whose states have this overlap with the write's."""
    features = jnp.where(write.action == action, overlap, 0)
    return _Table(table.base + write.base * features, table.trace + write.trace * features)


class VmappedWeightTraces(WeightTraces):
    """`WeightTraces` with one scatter for all layers of a write, and for all writes of a fold.

    Agents with any number of layers share a call: rows of the features past `layers` are ignored.
    """

    def burst(self, step: Callable[[Step], Step], now: Step) -> Step:
        """Takes `spec.burst` steps, from a memory that has just been folded."""

        def in_order(now: Step, _: None) -> tuple[Step, None]:
            # Unless a step's reads are over before the next step's write, XLA copies the weights.
            return lax.optimization_barrier(step(now)), None

        first, steps = now.with_blank_write(), self.spec.burst
        return lax.scan(in_order, first, length=steps, unroll=_UNROLLED_STEPS)[0]

    def add(self, memory: Memory, write: TraceWrite) -> Memory:
        weights, *ring = memory
        change = jnp.stack([write.base, write.trace]) * self.step_size
        # Each tiling has slots of its own, so no two threads add to one weight.
        places = weights.at[self._slots_in_use(weights, write.features), write.action]
        return places.add(change[None, None], mode="drop", wrap_negative_indices=False), *ring

    def note(self, memory: Memory, write: TraceWrite, t: jax.Array) -> Memory:
        weights, seen, taken, factors = memory  # This fold has no use for the factors.
        at = t % np.uint32(len(taken))
        return weights, put(seen, write.features, at), put(taken, write.action, at), factors

    def fold(
        self,
        memory: Memory,
        gain: jax.Array,
        t: jax.Array,
        scale: jax.Array,
        continues: jax.Array | bool,
    ) -> Memory:
        # A weight that was visited twice is set twice to one value, so the order cannot matter.
        # The ring's leftovers from earlier episodes are harmless for the same reason.
        weights, seen, taken, factors = memory
        slots, actions = self._slots_in_use(weights, seen), taken[:, None, None]
        pairs = weights.at[slots, actions].get(mode="clip", wrap_negative_indices=False)
        base, trace = jnp.unstack(pairs, axis=-1)
        base, trace = lax.optimization_barrier((base + gain * trace, scale * trace))

        def with_traces(weights: jax.Array, slots: jax.Array, trace: jax.Array) -> jax.Array:
            pairs = jnp.stack([base, trace], axis=-1)
            return weights.at[slots, actions].set(pairs, mode="drop", wrap_negative_indices=False)

        weights = with_traces(weights, slots, jnp.zeros_like(trace))
        if self.spec.folds_midway:
            ring = np.uint32(len(taken))
            ages = (t + ring - 1 - np.arange(ring, dtype=np.uint32)) % ring
            is_alive = continues & (ages < jnp.minimum(t, self.spec.trace_horizon))
            alive = jnp.where(is_alive[:, None, None], slots, len(weights))
            weights = with_traces(weights, alive, trace)
        # A CPU may go on from this memory, and must find no factors from an earlier time.
        return weights, seen, taken, jnp.zeros_like(factors)

    def _slots_in_use(self, weights: jax.Array, features: jax.Array) -> jax.Array:
        """Points the unused rows of [..., rows, tilings] features past the end of the weights."""
        rows = lax.broadcasted_iota(jnp.uint32, features.shape, features.ndim - 2)
        return jnp.where(rows < self.layers, features, len(weights))

    def _sum(self, weights: jax.Array, features: jax.Array, *action: Index) -> jax.Array:
        places = weights.at[self._slots_in_use(weights, features), *action]
        tiles = places.get(mode="fill", fill_value=0, wrap_negative_indices=False)
        layers = functools.reduce(operator.add, jnp.unstack(tiles, axis=1))
        return functools.reduce(operator.add, jnp.unstack(layers))


VmappedTraces = VmappedStateTraces | VmappedWeightTraces
