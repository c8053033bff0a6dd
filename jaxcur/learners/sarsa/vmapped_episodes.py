"""Takes an agent through a task's episodes, in step with other agents under `vmap`.

The loop is flat. Each trip takes a short burst of steps, and then starts the next episode of every
agent whose episode has ended. An evaluation is an episode like any other, without learning. So the
agents may differ in their task, time limit and number of episodes, and none waits for another's
episode to end.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcur.envs.protocol import State
from jaxcur.learners.sarsa.episodes import Record, Schedule, evaluation_stream
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.step import Behaviour, Step, World, first_step, fold, learn_step
from jaxcur.learners.sarsa.traces import Memory
from jaxcur.learners.sarsa.vmapped_traces import VmappedTraces
from jaxcur.xla.hashing import episode_stream
from jaxcur.xla.indexing import flat_get, get, put, repeat

AGENTS_AXIS = "agents"
STEPS_BETWEEN_CHECKS = 100  # Of whether all agents have finished, for which the host has to wait.


class Timetable(NamedTuple):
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
        """One for each learning episode, then one for each phase, and a spare one."""
        return self.learning_columns + -(-self.learning_columns // self.every) + 1

    def at(self, played: jax.Array) -> "_ScheduledEpisode":
        """Returns the episode that comes after so many of either kind."""
        episodes = get(jnp.asarray(self.schedules.episodes), self.task)
        phase, within = divmod(played, jnp.uint32(self.every + self.repeats))
        earlier = jnp.minimum(phase * self.every, episodes)
        learning = jnp.minimum(self.every, episodes - earlier)
        learns, episode, repetition = within < learning, earlier + within, within - learning
        exists = (learning > 0) & (within < learning + self.repeats)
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


class _ScheduledEpisode(NamedTuple):
    exists: jax.Array  # False once the agent has finished.
    behaviour: Behaviour
    column: jax.Array  # Where its return is recorded.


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
        zero, one = jnp.float32(0), jnp.float32(1)
        return Step(memory=memory, write=None, gain=zero, scale=one, **self._asdict())


class _Progress(NamedTuple):
    memory: Memory
    position: _Position
    played: jax.Array  # The episodes that have ended, of either kind.
    earlier_total: jax.Array  # Of the episodes before this one in the same evaluation.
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
    """Trains from the weights or values in `start`. Call it under `vmap` over `AGENTS_AXIS`.

    Args:
      schedules: Those of all tasks in the call, stacked. `task` is the row of this agent's.
      max_steps: This agent's time limit, which is no more than that in `spec`.
    """
    length = schedules.epsilons.shape[1]
    every, repeats = length, 0
    if spec.evaluation:
        every, repeats = min(spec.evaluation.every, length), spec.evaluation.episodes
    timetable = Timetable(schedules, task, seed, every, repeats)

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
        memory, has_ended = fold(traces, now, now.live), episode.exists & ~now.live
        played, total = before.played + has_ended, before.earlier_total + now.total
        begun = begin(played, memory)
        is_same_column = timetable.at(played).column == episode.column
        so_far = jnp.where(has_ended, total, before.earlier_total)
        return _Progress(
            memory=memory,
            position=lax.cond(now.live, lambda: _Position.of(now), lambda: begun),
            played=played,
            earlier_total=jnp.where(is_same_column, so_far, 0),
            # An unfinished episode's column is written again when the episode ends.
            totals=put(before.totals, total, episode.column),
            steps=put(before.steps, now.steps, episode.column),
            peak=jnp.maximum(before.peak, abs(now.gain)),
        )

    def any_unfinished(progress: _Progress) -> jax.Array:
        # With a condition for each agent, `vmap` would copy every agent's memory at every trip.
        return lax.pmax(progress.position.live.astype(jnp.int32), AGENTS_AXIS) > 0

    memory, played = traces.open(start), jnp.uint32(0)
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
