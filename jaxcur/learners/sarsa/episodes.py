"""Takes one agent through a task's episodes, one after another, as a CPU does."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.envs.protocol import State
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.step import (
    CHANCE_SCALE,
    Behaviour,
    Step,
    World,
    ends,
    first_step,
    fold,
    greedy,
    learn_step,
)
from jaxcur.learners.sarsa.traces import Memory, Traces
from jaxcur.xla.arrays import Array, Index, Tree, pad_rows
from jaxcur.xla.hashing import episode_stream
from jaxcur.xla.indexing import count_up, get, put


class Record(NamedTuple):
    returns: jax.Array  # [episodes]
    steps: jax.Array  # [episodes]
    phase_totals: jax.Array  # [phases] the sum of each evaluation's returns
    peak: jax.Array  # [] the largest sum of errors in any episode, which shows divergence
    learned: jax.Array | None  # from `Traces.close`

    @classmethod
    def joined(cls, parts: Sequence[Sequence[Tree]]) -> "Record":
        """Joins the records of several calls, each with its agents along the first axis."""
        return cls._make(
            np.concatenate(field) if len(field) > 1 and field[0] is not None else field[0]
            for field in zip(*parts, strict=True)
        )


def _learn_episode(
    spec: LoopSpec, world: World, traces: Traces, memory: Memory, behaviour: Behaviour
) -> tuple[Step, jax.Array]:
    """Returns the episode's end, and the largest gain at any of its folds."""
    step = functools.partial(learn_step, spec, world, traces, behaviour)
    first = first_step(world, traces, behaviour, memory).with_blank_write()

    def run_and_fold(carry: tuple[Step, jax.Array]) -> tuple[Step, jax.Array]:
        now, peak = carry
        stop = jnp.minimum(now.t + spec.fold_period, spec.max_steps)
        now = lax.while_loop(lambda now: now.live & (now.t < stop), step, now)
        continues = unfinished((now, peak)) if spec.folds_midway else False
        folded = now._replace(
            memory=fold(traces, now, continues),
            write=first.write,
            gain=first.gain,
            scale=first.scale,
        )
        return folded, jnp.maximum(peak, abs(now.gain))

    def unfinished(carry: tuple[Step, jax.Array]) -> jax.Array:
        return carry[0].live & (carry[0].t < spec.max_steps)

    if spec.folds_midway:
        return lax.while_loop(unfinished, run_and_fold, (first, jnp.float32(0)))
    return run_and_fold((first, jnp.float32(0)))


def greedy_return(
    world: World, traces: Traces, memory: Memory, stream: jax.Array, limit: Tree
) -> tuple[jax.Array, jax.Array]:
    """Plays one episode without learning, and returns its return and its steps."""

    def step(carry: tuple[State, jax.Array, jax.Array, jax.Array]) -> tuple[State, ...]:
        state, total, _, t = carry
        action = greedy(traces.values(memory, world.features(state), jnp.float32(0)))
        state, reward, terminal = world.step(stream, t, state, action)
        return state, total + reward, ~ends(world, state, terminal), t + 1

    first = world.reset(stream), jnp.float32(0), jnp.bool_(True), jnp.uint32(0)
    _, total, _, steps = lax.while_loop(lambda carry: carry[2] & (carry[3] < limit), step, first)
    return total, steps


def evaluation_stream(seed: jax.Array, episode: jax.Array) -> jax.Array:
    """Counting down from the top keeps these streams apart from the learning episodes'."""
    return episode_stream(seed, ~episode)


class Schedule(NamedTuple):
    epsilons: Array  # [padded episodes] on `CHANCE_SCALE`; the curves get this length
    episodes: Index  # [] how many of them to run

    @classmethod
    def of(cls, epsilons: np.ndarray, padded: int) -> "Schedule":
        chances = np.rint(epsilons * CHANCE_SCALE).astype(np.uint32)
        return cls(pad_rows(chances, padded), np.uint32(len(chances)))


class _Learning(NamedTuple):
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
    """Trains from the weights or values in `start`."""
    epsilons, episodes = schedule
    length = len(epsilons)

    def learn(episode: jax.Array, now: _Learning) -> _Learning:
        behaviour = Behaviour(episode_stream(seed, episode), get(epsilons, episode))
        end, peak = _learn_episode(spec, world, traces, now.memory, behaviour)
        returns, steps = put(now.returns, end.total, episode), put(now.steps, end.steps, episode)
        return _Learning(end.memory, returns, steps, jnp.maximum(now.peak, peak))

    def record(end: _Learning, phase_totals: jax.Array) -> Record:
        learned = traces.close(end.memory) if spec.keep_agents else None
        return Record(end.returns, end.steps, phase_totals, end.peak, learned)

    curves = jnp.zeros(length, jnp.float32), jnp.zeros(length, jnp.int32)
    first = _Learning(traces.open(start), *curves, jnp.float32(0))
    if spec.evaluation is None:
        return record(count_up(0, episodes, learn, first), jnp.zeros(1, jnp.float32))

    every, repeats = min(spec.evaluation.every, length), spec.evaluation.episodes

    def learn_and_evaluate(
        phase: jax.Array, carry: tuple[_Learning, jax.Array]
    ) -> tuple[_Learning, jax.Array]:
        now = count_up(phase * every, jnp.minimum((phase + 1) * every, episodes), learn, carry[0])

        def play(episode: jax.Array, total: jax.Array) -> jax.Array:
            stream = evaluation_stream(seed, phase * repeats + episode)
            return total + greedy_return(world, traces, now.memory, stream, spec.max_steps)[0]

        return now, put(carry[1], count_up(0, repeats, play, jnp.float32(0)), phase)

    carry = first, jnp.zeros(spec.evaluation.phases(length), jnp.float32)
    return record(*count_up(0, (episodes + every - 1) // every, learn_and_evaluate, carry))
