"""The lazy traces of `traces.py`, arranged for many agents under `vmap`.

On an accelerator each kernel costs microseconds, however little it does. So these classes have no
loops, and as few scatters as they can. Sums are written out in a fixed order, because XLA orders a
reduction by the size of the batch, and a result must not depend on that.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.step import Step, pick
from jaxcur.learners.sarsa.traces import Memory, TraceWrite, WeightTraces
from jaxcur.xla import device
from jaxcur.xla.arrays import Index
from jaxcur.xla.indexing import flat_get, own_get, put

_UNROLLED_STEPS = 5  # Each trip of a loop costs some kernels of its own.


class _Row(NamedTuple):
    """One action's entries. Fields [states], or [] for a single state."""

    base: jax.Array
    trace: jax.Array


class _StateMemory(NamedTuple):
    """With an array for each action, one thread of a GPU folds all the actions of a state."""

    values: list[_Row]
    updates: list[_Row] | None  # Summed for each action and state, if the agent is kept.
    writes: tuple[TraceWrite, ...] = ()  # Those of this burst, which are not yet in the rows.


@dataclasses.dataclass(frozen=True)
class VmappedStateTraces:
    """`StateTraces` whose steps only read.

    A write is put on a list, and a later step of the burst adds it to the few values that it reads.
    The fold at the end of the burst then applies the whole list, in one pass over the states.
    """

    spec: LoopSpec
    overlap: jax.Array  # [groups, S, S]
    group: jax.Array

    def open(self, start: jax.Array) -> Memory:
        zeros = jnp.zeros_like(start[0])
        updates = [_Row(zeros, zeros)] * len(start) if self.spec.keep_agents else None
        return _StateMemory([_Row(values, zeros) for values in start], updates)

    def close(self, memory: Memory) -> jax.Array:
        return jnp.stack([row.base for row in memory.updates])

    def burst(self, step: Callable[[Step], Step], now: Step) -> Step:
        """Takes the steps from one fold to the next."""
        for _ in range(self.spec.fold_period):
            # This makes each step one kernel. Left to itself, XLA repeats work and copies rows.
            now = lax.optimization_barrier(step(now))
        return now

    def values(self, memory: Memory, features: jax.Array, gain: jax.Array) -> list[jax.Array]:
        values = _stored_values(memory.values, features, gain)
        for write, change in self._changes(memory, features, gain):
            values = _added(values, write.action, change)
        return values

    def value(
        self, memory: Memory, features: jax.Array, action: Index, gain: jax.Array
    ) -> jax.Array:
        value = pick(_stored_values(memory.values, features, gain), action)
        for write, change in self._changes(memory, features, gain):
            value += jnp.where(write.action == action, change, 0)
        return value

    def _changes(
        self, memory: Memory, state: jax.Array, gain: jax.Array
    ) -> Iterator[tuple[TraceWrite, jax.Array]]:
        """Yields each listed write, with what it has added so far to its action's value here."""
        for write in memory.writes:
            overlap = flat_get(self.overlap, self.group, write.features, state)
            yield write, (write.base + gain * write.trace) * overlap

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
        def folded(rows: list[_Row], features: Callable[[jax.Array], jax.Array]) -> list[_Row]:
            bases = [row.base + gain * row.trace for row in rows]
            traces = [row.trace for row in rows]
            for write in memory.writes:
                written = features(write.features)
                bases = _added(bases, write.action, (write.base + gain * write.trace) * written)
                traces = _added(traces, write.action, write.trace * written)
            return [_Row(base, kept * trace) for base, trace in zip(bases, traces, strict=True)]

        def overlaps(state: jax.Array) -> jax.Array:
            return flat_get(self.overlap, self.group, state)

        def one_hot(state: jax.Array) -> jax.Array:
            return jax.nn.one_hot(state, self.overlap.shape[-1], dtype=jnp.float32)

        kept = jnp.where(continues, scale, 0)
        updates = memory.updates and folded(memory.updates, one_hot)
        return _StateMemory(folded(memory.values, overlaps), updates)


# A burst calls these two many times, and under `jit` they are traced only once.


@jax.jit
def _stored_values(rows: list[_Row], state: jax.Array, gain: jax.Array) -> list[jax.Array]:
    return [own_get(row.base, state) + gain * own_get(row.trace, state) for row in rows]


@jax.jit
def _added(totals: list[jax.Array], action: jax.Array, change: jax.Array) -> list[jax.Array]:
    """Returns each action's total, with `change` added to that of `action`."""
    # Adding `places` to both sides keeps XLA from giving the comparisons kernels of their own.
    places = jnp.arange(change.size, dtype=jnp.uint32).reshape(change.shape)
    return [
        total + jnp.where(action + places == own + places, change, 0)
        for own, total in enumerate(totals)
    ]


class VmappedWeightTraces(WeightTraces):
    """`WeightTraces` with one scatter for all layers of a write, and for all writes of a fold.

    Agents with any number of layers share a call: rows of the features past `layers` are ignored.
    """

    def burst(self, step: Callable[[Step], Step], now: Step) -> Step:
        """Takes the steps from one fold to the next."""

        def in_order(now: Step, _: None) -> tuple[Step, None]:
            # Unless a step's reads are over before the next step's write, XLA copies the weights.
            return lax.optimization_barrier(step(now)), None

        first, steps = now.with_blank_write(), self.spec.fold_period
        # A CPU ignores the barrier, and would copy the weights between unrolled steps.
        unroll = _UNROLLED_STEPS if device.is_accelerator() else 1
        return lax.scan(in_order, first, length=steps, unroll=unroll)[0]

    def add(self, memory: Memory, write: TraceWrite) -> Memory:
        weights, *ring = memory
        is_base = lax.broadcasted_iota(jnp.uint32, (*self.shape, 2), 2) == 0
        change = jnp.where(is_base, write.base, write.trace) * self.step_size
        # Each tiling has slots of its own, so no two threads add to one weight.
        places = weights.at[self._slots_in_use(weights, write.features), write.action]
        return places.add(change, mode="drop", wrap_negative_indices=False), *ring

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
        tiles = weights.at[features, *action].get(mode="clip", wrap_negative_indices=False)
        layers = jnp.unstack(functools.reduce(operator.add, jnp.unstack(tiles, axis=1)))
        in_use = (jnp.where(row < self.layers, layer, 0) for row, layer in enumerate(layers))
        return functools.reduce(operator.add, in_use)


VmappedTraces = VmappedStateTraces | VmappedWeightTraces
