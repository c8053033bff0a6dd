"""Takes one agent through a task's episodes, one after another, as a CPU does.

The loops in simd.py and vmapped_loop.py take the same `Schedule` and give the same `Record`.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.envs.protocol import State
from jaxcur.learners.sarsa.settings import LoopSpec
from jaxcur.learners.sarsa.step import (
    CHANCE_SCALE,
    Behaviour,
    Step,
    World,
    episode_ends,
    first_step,
    fold,
    greedy,
    learn_step,
)
from jaxcur.learners.sarsa.traces import Memory, Traces
from jaxcur.xla.arrays import Array, Index, pad_rows
from jaxcur.xla.hashing import episode_stream
from jaxcur.xla.indexing import count_up, get, put

_DIVERGED = 1e6  # Errors this many times the returns are no longer learning.


class Schedule(NamedTuple):
    """How many episodes an agent learns for, and its ε in each."""

    epsilons: Array  # [padded episodes] out of `CHANCE_SCALE`. The curves get this length.
    episodes: Index  # [] how many of those episodes to run

    @classmethod
    def of(cls, epsilons: np.ndarray, padded: int) -> "Schedule":
        """Takes each episode's ε as a probability, and pads the schedule to `padded` episodes."""
        chances = np.rint(epsilons * CHANCE_SCALE).astype(np.uint32)
        return cls(pad_rows(chances, padded), np.uint32(len(chances)))


class Record(NamedTuple):
    """What an agent's training leaves. For a batch, each field has a first axis of agents."""

    returns: Array  # [episodes]
    steps: Array  # [episodes]
    phase_totals: Array  # [phases] the sum of each evaluation's returns
    peak: Array  # [] the largest gain at any fold, which shows divergence
    learned: Array | None  # From `Traces.close`, if the agent is kept.

    def rows(self, agents: slice) -> "Record":
        """Returns the records of some agents of a batch, as NumPy arrays."""
        return Record._make(field if field is None else np.asarray(field)[agents] for field in self)

    @classmethod
    def joined(cls, parts: Sequence["Record"]) -> "Record":
        """Joins the batches of several calls."""
        if len(parts) == 1:
            return parts[0]
        return jax.tree.map(lambda *fields: np.concatenate(fields), *parts)


def has_diverged(peak: Array, largest_return: Array) -> np.ndarray:
    """Whether each agent's summed errors are far larger than its returns, or are not finite."""
    return ~(np.asarray(peak) < _DIVERGED * np.maximum(1, largest_return))


def _learn_episode(
    spec: LoopSpec, world: World, traces: Traces, memory: Memory, behaviour: Behaviour
) -> tuple[Step, jax.Array]:
    """Returns the agent at the episode's end, and the largest gain at any of its folds."""
    step = functools.partial(learn_step, spec, world, traces, behaviour)
    first = first_step(world, traces, behaviour, memory).with_blank_write()

    def goes_on(now: Step) -> jax.Array:
        return now.live & (now.t < spec.max_steps)

    def run_and_fold(carry: tuple[Step, jax.Array]) -> tuple[Step, jax.Array]:
        now, peak = carry
        stop = jnp.minimum(now.t + spec.fold_period, spec.max_steps)
        now = lax.while_loop(lambda now: now.live & (now.t < stop), step, now)
        continues = goes_on(now) if spec.folds_midway else False
        folded = now._replace(
            memory=fold(traces, now, continues),
            write=first.write,
            gain=first.gain,
            scale=first.scale,
        )
        return folded, jnp.maximum(peak, abs(now.gain))

    start = first, jnp.float32(0)
    if spec.folds_midway:
        return lax.while_loop(lambda carry: goes_on(carry[0]), run_and_fold, start)
    return run_and_fold(start)


class _Playing(NamedTuple):
    """An agent within a greedy episode."""

    state: State
    total: jax.Array
    live: jax.Array
    t: jax.Array


def greedy_return(
    world: World, traces: Traces, memory: Memory, stream: jax.Array, max_steps: Index
) -> tuple[jax.Array, jax.Array]:
    """Plays one greedy episode with a folded memory, and returns its return and its steps."""

    def step(now: _Playing) -> _Playing:
        action = greedy(traces.values(memory, world.features(now.state), jnp.float32(0)))
        state, reward, terminal = world.step(stream, now.t, now.state, action)
        return _Playing(
            state=state,
            total=now.total + reward,
            live=~episode_ends(world, state, terminal),
            t=now.t + 1,
        )

    first = _Playing(world.reset(stream), jnp.float32(0), jnp.bool_(True), jnp.uint32(0))
    end = lax.while_loop(lambda now: now.live & (now.t < max_steps), step, first)
    return end.total, end.t


def evaluation_stream(seed: jax.Array, episode: jax.Array) -> jax.Array:
    """Returns an evaluation episode's stream. These count down from the top, and learning's up."""
    return episode_stream(seed, ~episode)


class _Learning(NamedTuple):
    """An agent between two episodes, with its `Record` so far."""

    memory: Memory
    returns: jax.Array
    steps: jax.Array
    peak: jax.Array


def train_agent(
    spec: LoopSpec,
    world: World,
    traces: Traces,
    *,
    start: jax.Array,
    seed: jax.Array,
    schedule: Schedule,
) -> Record:
    """Trains one agent for a task's episodes, and evaluates it as `spec.evaluation` says.

    Args:
      spec: The loop's constants.
      world: The task.
      traces: Reads and writes the agent's memory.
      start: The weights or the values with which the agent enters the task.
      seed: uint32 [2].
      schedule: The number of episodes, and ε in each.
    """
    epsilons, episodes = schedule
    length = len(epsilons)

    def learn(episode: jax.Array, now: _Learning) -> _Learning:
        behaviour = Behaviour(episode_stream(seed, episode), get(epsilons, episode))
        end, peak = _learn_episode(spec, world, traces, now.memory, behaviour)
        return _Learning(
            memory=end.memory,
            returns=put(now.returns, end.total, episode),
            steps=put(now.steps, end.steps, episode),
            peak=jnp.maximum(now.peak, peak),
        )

    def record(end: _Learning, phase_totals: jax.Array) -> Record:
        learned = traces.close(end.memory) if spec.keep_agents else None
        return Record(end.returns, end.steps, phase_totals, end.peak, learned)

    first = _Learning(
        returns=jnp.zeros(length, jnp.float32),
        steps=jnp.zeros(length, jnp.int32),
        memory=traces.open(start),
        peak=jnp.float32(0),
    )
    if spec.evaluation is None:
        return record(count_up(0, episodes, learn, first), jnp.zeros(1, jnp.float32))

    every = min(spec.evaluation.every, length)
    repeats = spec.evaluation.episodes

    def learn_and_evaluate(
        phase: jax.Array, carry: tuple[_Learning, jax.Array]
    ) -> tuple[_Learning, jax.Array]:
        before, phase_totals = carry
        now = count_up(phase * every, jnp.minimum((phase + 1) * every, episodes), learn, before)

        def play(episode: jax.Array, total: jax.Array) -> jax.Array:
            stream = evaluation_stream(seed, phase * repeats + episode)
            episode_return, _ = greedy_return(world, traces, now.memory, stream, spec.max_steps)
            return total + episode_return

        return now, put(phase_totals, count_up(0, repeats, play, jnp.float32(0)), phase)

    phase_totals = jnp.zeros(spec.evaluation.phases(length), jnp.float32)
    phases = (episodes + every - 1) // every
    end, phase_totals = count_up(0, phases, learn_and_evaluate, (first, phase_totals))
    return record(end, phase_totals)
