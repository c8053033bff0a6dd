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

from jaxcur.learners.sarsa.episodes import Record, Schedule, evaluation_stream
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.step import Behaviour, Step, World, first_step, fold, learn_step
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

    def at(self, played: jax.Array) -> "_Episode":
        """Returns the episode that comes after so many of either kind."""
        episodes = get(self.schedules.episodes, self.task)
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
        return _Episode(
            played=played,
            exists=exists,
            behaviour=Behaviour(stream, epsilon, learns),
            column=jnp.where(exists, column, self.columns - 1),
        )


class _Episode(NamedTuple):
    played: jax.Array  # The episodes before it.
    exists: jax.Array  # False once the agent has finished.
    behaviour: Behaviour
    column: jax.Array  # Where its return is recorded.


class _Progress(NamedTuple):
    now: Step
    episode: _Episode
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
        every = min(spec.evaluation.every, length)
        repeats = 1 if world.deterministic else spec.evaluation.episodes
    timetable = Timetable(schedules, task, seed, every, repeats)

    def begin(episode: _Episode, memory: object) -> Step:
        return first_step(world, traces, episode.behaviour, memory)._replace(live=episode.exists)

    def trip(_: jax.Array, before: _Progress) -> _Progress:
        def step(now: Step) -> Step:
            after = learn_step(spec, world, traces, before.episode.behaviour, now)
            return after._replace(live=after.live & (after.t < max_steps))

        now = traces.burst(step, before.now)
        # Within an episode, a fold that is not due has a gain of 0 and a scale of 1.
        is_due = ~now.live | (now.t % spec.fold_period == 0)
        gain, scale = jnp.where(is_due, now.gain, 0), jnp.where(is_due, now.scale, 1)
        memory = fold(traces, now._replace(gain=gain, scale=scale), now.live)
        going_on = now._replace(
            memory=None,
            write=None,
            gain=jnp.where(is_due, 0, now.gain),
            scale=jnp.where(is_due, 1, now.scale),
        )

        has_ended = before.episode.exists & ~now.live
        episode = timetable.at(before.episode.played + has_ended)
        begun = begin(episode, memory)._replace(memory=None)
        following = lax.cond(now.live, lambda: going_on, lambda: begun)
        # An unfinished episode's column is written again when the episode ends.
        column, total = before.episode.column, before.earlier_total + now.total
        so_far = jnp.where(has_ended, total, before.earlier_total)
        return _Progress(
            now=following._replace(memory=memory),
            episode=episode,
            earlier_total=jnp.where(episode.column == column, so_far, 0),
            totals=put(before.totals, total, column),
            steps=put(before.steps, now.steps, column),
            peak=jnp.maximum(before.peak, abs(gain)),
        )

    def any_unfinished(progress: _Progress) -> jax.Array:
        # With a condition for each agent, `vmap` would copy every agent's memory at every trip.
        return lax.pmax(progress.episode.exists.astype(jnp.int32), AGENTS_AXIS) > 0

    episode = timetable.at(jnp.uint32(0))
    first = _Progress(
        now=begin(episode, traces.open(start)),
        episode=episode,
        earlier_total=jnp.float32(0),
        totals=jnp.zeros(timetable.columns, jnp.float32),
        steps=jnp.zeros(timetable.columns, jnp.int32),
        peak=jnp.float32(0),
    )
    trips = -(-STEPS_BETWEEN_CHECKS // spec.burst)
    end = lax.while_loop(any_unfinished, lambda progress: repeat(trips, trip, progress), first)
    return Record(
        returns=end.totals[:length],
        steps=end.steps[:length],
        phase_returns=end.totals[length:] / max(1, repeats),
        peak=end.peak,
        learned=traces.close(end.now.memory) if spec.keep_agents else None,
    )
