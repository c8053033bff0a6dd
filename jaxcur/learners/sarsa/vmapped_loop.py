"""Takes an agent through a task's episodes, in step with other agents under `vmap`.

The loop is flat. Each trip takes a short *burst* of steps, folds, and then starts the next episode
of every agent whose episode has ended. An evaluation is an episode like any other, without
learning. So the agents may differ in their task, time limit and number of episodes, and none waits
for another's episode to end.

The traces are those of traces.py, rearranged. On an accelerator each kernel costs microseconds,
however little it does, so these traces have no loops, and as few scatters as they can. Sums are
written out in a fixed order, because XLA orders a reduction by the size of the batch, and a result
must not depend on that size.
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

from jaxcur.envs.protocol import State
from jaxcur.learners.sarsa.episodes import Record, Schedule, evaluation_stream
from jaxcur.learners.sarsa.settings import LoopSpec
from jaxcur.learners.sarsa.step import (
    Behaviour,
    Step,
    World,
    first_step,
    fold,
    learn_step,
    value_of,
)
from jaxcur.learners.sarsa.traces import (
    LazyTable,
    Memory,
    TraceWrite,
    WeightMemory,
    WeightTraces,
    lazy_value,
)
from jaxcur.xla import device
from jaxcur.xla.arrays import Array, Index
from jaxcur.xla.hashing import episode_stream
from jaxcur.xla.indexing import flat_get, get, own_get, put, repeat

AGENTS_AXIS = "agents"
STEPS_BETWEEN_CHECKS = 100  # The host has to wait for each check of whether all have finished.
_UNROLLED_STEPS = 5  # Each trip of a loop costs some kernels of its own.


class _StateMemory(NamedTuple):
    """A `StateMemory` with an [S] table for each action, so one thread folds a state's actions."""

    values: list[LazyTable]
    updates: list[LazyTable] | None
    writes: tuple[TraceWrite, ...] = ()  # This burst's writes, which are not yet in the tables.


@dataclasses.dataclass(frozen=True)
class VmappedStateTraces:
    """`StateTraces` whose steps only read.

    A write is put on a list, and a later step of the burst adds it to the few values that it reads.
    The fold at the end of the burst then applies the whole list, in one pass over the states.
    """

    spec: LoopSpec
    overlaps: Array  # [groups, S, S]
    group: jax.Array

    def open(self, start: jax.Array) -> _StateMemory:
        zeros = jnp.zeros_like(start[0])
        updates = [LazyTable(zeros, zeros)] * len(start) if self.spec.keep_agents else None
        return _StateMemory([LazyTable(values, zeros) for values in start], updates)

    def close(self, memory: _StateMemory) -> jax.Array:
        assert memory.updates is not None
        return jnp.stack([table.base for table in memory.updates])

    def burst(self, step: Callable[[Step], Step], now: Step) -> Step:
        """Takes the steps from one fold to the next."""
        for _ in range(self.spec.fold_period):
            # This makes each step one kernel. Left to itself, XLA repeats work and copies tables.
            now = lax.optimization_barrier(step(now))
        return now

    def values(self, memory: _StateMemory, features: jax.Array, gain: jax.Array) -> list[jax.Array]:
        values = _stored_values(memory.values, features, gain)
        for write, change in self._changes(memory, features, gain):
            values = _added(values, write.action, change)
        return values

    def value(
        self, memory: _StateMemory, features: jax.Array, action: Index, gain: jax.Array
    ) -> jax.Array:
        value = value_of(_stored_values(memory.values, features, gain), action)
        for write, change in self._changes(memory, features, gain):
            value += jnp.where(write.action == action, change, 0)
        return value

    def _changes(
        self, memory: _StateMemory, state: jax.Array, gain: jax.Array
    ) -> Iterator[tuple[TraceWrite, jax.Array]]:
        """Yields each listed write, with what it has added to its action's value in `state`."""
        for write in memory.writes:
            overlap = flat_get(self.overlaps, self.group, write.features, state)
            yield write, lazy_value(write.base, gain, write.trace) * overlap

    def add(self, memory: _StateMemory, write: TraceWrite) -> _StateMemory:
        return memory._replace(writes=(*memory.writes, write))

    def note(self, memory: _StateMemory, write: TraceWrite, t: jax.Array) -> _StateMemory:
        return memory

    def fold(
        self,
        memory: _StateMemory,
        gain: jax.Array,
        t: jax.Array,
        scale: jax.Array,
        continues: jax.Array | bool,
    ) -> _StateMemory:
        kept = jnp.where(continues, scale, 0)

        def folded(
            tables: list[LazyTable], spread: Callable[[jax.Array], jax.Array]
        ) -> list[LazyTable]:
            """Returns the tables with the traces and the pending writes folded into their bases.

            `spread(state)` is the [S] effect of a write at that state.
            """
            bases = [lazy_value(table.base, gain, table.trace) for table in tables]
            traces = [table.trace for table in tables]
            for write in memory.writes:
                effect = spread(write.features)
                change = lazy_value(write.base, gain, write.trace) * effect
                bases = _added(bases, write.action, change)
                traces = _added(traces, write.action, write.trace * effect)
            return [LazyTable(b, kept * trace) for b, trace in zip(bases, traces, strict=True)]

        def overlaps(state: jax.Array) -> jax.Array:
            return flat_get(self.overlaps, self.group, state)

        def one_hot(state: jax.Array) -> jax.Array:
            return jax.nn.one_hot(state, self.overlaps.shape[-1], dtype=jnp.float32)

        updates = None if memory.updates is None else folded(memory.updates, one_hot)
        return _StateMemory(folded(memory.values, overlaps), updates)


# A burst calls these two functions many times, and under `jit` they are traced only once.


@jax.jit
def _stored_values(tables: list[LazyTable], state: jax.Array, gain: jax.Array) -> list[jax.Array]:
    """Returns each action's value in a state, without the writes of this burst."""
    return [lazy_value(own_get(base, state), gain, own_get(trace, state)) for base, trace in tables]


@jax.jit
def _added(totals: list[jax.Array], action: jax.Array, change: jax.Array) -> list[jax.Array]:
    """Returns each action's total, with `change` added to the total of `action`."""
    # Adding `ramp` to both sides keeps XLA from giving the comparisons kernels of their own.
    ramp = jnp.arange(change.size, dtype=jnp.uint32).reshape(change.shape)
    return [
        total + jnp.where(action + ramp == candidate + ramp, change, 0)
        for candidate, total in enumerate(totals)
    ]


class VmappedWeightTraces(WeightTraces):
    """`WeightTraces` with one scatter for all layers of a write, and for all writes of a fold.

    Agents with any number of layers share a call, since rows past `layer_count` are ignored.
    """

    def burst(self, step: Callable[[Step], Step], now: Step) -> Step:
        """Takes the steps from one fold to the next."""

        def in_order(now: Step, _: None) -> tuple[Step, None]:
            # Unless a step's reads are over before the next step's write, XLA copies the weights.
            return lax.optimization_barrier(step(now)), None

        # A CPU ignores the barrier, and would copy the weights between unrolled steps.
        unroll = _UNROLLED_STEPS if device.is_accelerator() else 1
        first = now.with_blank_write()
        return lax.scan(in_order, first, length=self.spec.fold_period, unroll=unroll)[0]

    def add(self, memory: WeightMemory, write: TraceWrite) -> WeightMemory:
        is_base = lax.broadcasted_iota(jnp.uint32, (*self.features_shape, 2), 2) == 0
        change = jnp.where(is_base, write.base, write.trace) * self.step_size
        # Each tiling has slots of its own, so no two threads add to one weight.
        active = memory.weights.at[self._slots_in_use(memory.weights, write.features), write.action]
        return memory._replace(weights=active.add(change, mode="drop", wrap_negative_indices=False))

    def note(self, memory: WeightMemory, write: TraceWrite, t: jax.Array) -> WeightMemory:
        row = t % np.uint32(len(memory.ring.actions))
        ring = memory.ring._replace(  # The fold below has no use for the factors.
            features=put(memory.ring.features, write.features, row),
            actions=put(memory.ring.actions, write.action, row),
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
        # A weight that was visited twice is set twice to one value, so the order cannot matter.
        # The ring's leftovers from earlier episodes are harmless for the same reason.
        weights, ring = memory
        slots = self._slots_in_use(weights, ring.features)
        actions = ring.actions[:, None, None]
        pairs = weights.at[slots, actions].get(mode="clip", wrap_negative_indices=False)
        base, trace = jnp.unstack(pairs, axis=-1)
        base, trace = lax.optimization_barrier((lazy_value(base, gain, trace), scale * trace))

        def with_traces(weights: jax.Array, slots: jax.Array, trace: jax.Array) -> jax.Array:
            pairs = jnp.stack([base, trace], axis=-1)
            return weights.at[slots, actions].set(pairs, mode="drop", wrap_negative_indices=False)

        weights = with_traces(weights, slots, jnp.zeros_like(trace))
        if self.spec.folds_midway:
            size = np.uint32(len(ring.actions))
            ages = (t + size - 1 - np.arange(size, dtype=np.uint32)) % size
            is_kept = continues & (ages < jnp.minimum(t, self.spec.trace_horizon))
            kept_slots = jnp.where(is_kept[:, None, None], slots, len(weights))
            weights = with_traces(weights, kept_slots, trace)
        # A CPU may go on from this memory, and must find no factors from an earlier time.
        return WeightMemory(weights, ring._replace(factors=jnp.zeros_like(ring.factors)))

    def _slots_in_use(self, weights: jax.Array, features: Array) -> jax.Array:
        """Points the unused rows of [..., rows, tilings] features past the end of the weights."""
        rows = lax.broadcasted_iota(jnp.uint32, features.shape, features.ndim - 2)
        return jnp.where(rows < self.layer_count, features, len(weights))

    def _sum(self, weights: jax.Array, features: jax.Array, *action: Index) -> jax.Array:
        tiles = weights.at[features, *action].get(mode="clip", wrap_negative_indices=False)
        layers = jnp.unstack(functools.reduce(operator.add, jnp.unstack(tiles, axis=1)))
        in_use = (jnp.where(row < self.layer_count, layer, 0) for row, layer in enumerate(layers))
        return functools.reduce(operator.add, in_use)


VmappedTraces = VmappedStateTraces | VmappedWeightTraces


class _ScheduledEpisode(NamedTuple):
    exists: jax.Array  # False once the agent has finished.
    behaviour: Behaviour
    column: jax.Array  # Where the episode's return is recorded.


class _Timetable(NamedTuple):
    """An agent's episodes in order: each phase has some for learning, and then its evaluation."""

    schedules: Schedule  # Fields [tasks, ...]
    task: jax.Array
    seed: jax.Array
    every: int  # Learning episodes in a whole phase.
    repeats: int  # Episodes in an evaluation, or 0.

    @property
    def learning_columns(self) -> int:
        return self.schedules.epsilons.shape[1]

    @property
    def columns(self) -> int:
        """A column for each learning episode, then a column for each phase, and a spare column."""
        return self.learning_columns + -(-self.learning_columns // self.every) + 1

    def at(self, played: jax.Array) -> _ScheduledEpisode:
        """Returns the episode that comes after `played` episodes of learning and evaluation."""
        episodes = get(jnp.asarray(self.schedules.episodes), self.task)
        phase, in_phase = divmod(played, jnp.uint32(self.every + self.repeats))
        learned_before = jnp.minimum(phase * self.every, episodes)
        learning_in_phase = jnp.minimum(self.every, episodes - learned_before)
        learns = in_phase < learning_in_phase
        episode = learned_before + in_phase
        repetition = in_phase - learning_in_phase
        exists = (learning_in_phase > 0) & (in_phase < learning_in_phase + self.repeats)
        stream = jnp.where(
            learns,
            episode_stream(self.seed, episode),
            evaluation_stream(self.seed, phase * self.repeats + repetition),
        )
        epsilon = flat_get(self.schedules.epsilons, self.task, episode)
        column = jnp.where(learns, episode, self.learning_columns + phase)
        return _ScheduledEpisode(
            exists=exists,
            behaviour=Behaviour(stream, epsilon, learns),
            column=jnp.where(exists, column, self.columns - 1),
        )


class _Position(NamedTuple):
    """The fields of a `Step` that outlast a fold. Only an agent that has finished is not `live`."""

    state: State
    features: jax.Array
    action: jax.Array
    total: jax.Array
    t: jax.Array
    steps: jax.Array
    live: jax.Array

    @classmethod
    def of(cls, step: Step) -> "_Position":
        return cls._make(getattr(step, name) for name in cls._fields)

    def with_memory(self, memory: Memory) -> Step:
        """Returns the agent just after a fold."""
        return Step(
            memory=memory, write=None, gain=jnp.float32(0), scale=jnp.float32(1), **self._asdict()
        )


class _Progress(NamedTuple):
    """An agent between two bursts."""

    memory: Memory
    position: _Position
    played: jax.Array  # The episodes that have ended, of learning and of evaluation.
    earlier_total: jax.Array  # The returns of this evaluation's earlier episodes.
    totals: jax.Array  # [columns]
    steps: jax.Array  # [columns]
    peak: jax.Array  # As in `Record`.


def train_agent(
    spec: LoopSpec,
    world: World,
    traces: VmappedTraces,
    *,
    start: jax.Array,
    seed: jax.Array,
    schedules: Schedule,
    task: jax.Array,
    max_steps: jax.Array,
) -> Record:
    """Like `episodes.train_agent`, to be called under `vmap` over `AGENTS_AXIS`.

    Args:
      spec: The loop's constants.
      world: The agent's task.
      traces: Reads and writes the agent's memory.
      start: The weights or the values with which the agent enters the task.
      seed: uint32 [2].
      schedules: The schedules of all tasks in the call, stacked.
      task: The agent's index into `schedules`.
      max_steps: The agent's time limit, which is at most `spec.max_steps`.
    """
    length = schedules.epsilons.shape[1]
    every = min(spec.evaluation.every, length) if spec.evaluation else length
    repeats = spec.evaluation.episodes if spec.evaluation else 0
    timetable = _Timetable(schedules, task, seed, every, repeats)

    def begin(played: jax.Array, memory: Memory) -> _Position:
        episode = timetable.at(played)
        first = first_step(world, traces, episode.behaviour, memory)
        return _Position.of(first._replace(live=episode.exists))

    def trip(_: jax.Array, before: _Progress) -> _Progress:
        episode = timetable.at(before.played)

        def step(now: Step) -> Step:
            after = learn_step(spec, world, traces, episode.behaviour, now)
            return after._replace(live=after.live & (after.t < max_steps))

        now = traces.burst(step, before.position.with_memory(before.memory))
        memory = fold(traces, now, now.live)
        has_ended = episode.exists & ~now.live
        played = before.played + has_ended
        total = before.earlier_total + now.total
        begun = begin(played, memory)
        is_same_column = timetable.at(played).column == episode.column
        earlier_total = jnp.where(has_ended, total, before.earlier_total)
        return _Progress(
            memory=memory,
            position=lax.cond(now.live, lambda: _Position.of(now), lambda: begun),
            played=played,
            earlier_total=jnp.where(is_same_column, earlier_total, 0),
            # An unfinished episode's column is written again when the episode ends.
            totals=put(before.totals, total, episode.column),
            steps=put(before.steps, now.steps, episode.column),
            peak=jnp.maximum(before.peak, abs(now.gain)),
        )

    def any_unfinished(progress: _Progress) -> jax.Array:
        # With a condition for each agent, `vmap` would copy every agent's memory at every trip.
        return lax.pmax(progress.position.live.astype(jnp.int32), AGENTS_AXIS) > 0

    memory = traces.open(start)
    played = jnp.uint32(0)
    first = _Progress(
        memory=memory,
        position=begin(played, memory),
        played=played,
        earlier_total=jnp.float32(0),
        totals=jnp.zeros(timetable.columns, jnp.float32),
        steps=jnp.zeros(timetable.columns, jnp.int32),
        peak=jnp.float32(0),
    )
    trips = -(-STEPS_BETWEEN_CHECKS // spec.fold_period)
    end = lax.while_loop(any_unfinished, lambda progress: repeat(trips, trip, progress), first)
    return Record(
        returns=end.totals[:length],
        steps=end.steps[:length],
        phase_totals=end.totals[length:],
        peak=end.peak,
        learned=traces.close(end.memory) if spec.keep_agents else None,
    )
