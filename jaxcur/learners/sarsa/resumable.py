"""Sarsa(λ) for one agent that can stop at any step, and draws each episode from several tasks.

It takes the steps of `step.py` with the random numbers of `episodes.py`, and learns on the weights.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcur.envs.protocol import State, Transition
from jaxcur.envs.stacking import Stack
from jaxcur.learners.sarsa.direct import DomainWorld
from jaxcur.learners.sarsa.engine import features_shape
from jaxcur.learners.sarsa.episodes import greedy_return
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.step import CHANCE_SCALE, Behaviour, Step, World, ends, fold, learn_step
from jaxcur.learners.sarsa.tabulated import TabulatedWorld
from jaxcur.learners.sarsa.traces import Memory, TraceWrite, WeightTraces
from jaxcur.learners.sarsa.vmapped_traces import VmappedWeightTraces
from jaxcur.tasks.buffer import EPISODE_COLUMNS
from jaxcur.xla.arrays import Array, Tree
from jaxcur.xla.hashing import episode_stream, mix
from jaxcur.xla.indexing import count_up, get, put


class Worlds(NamedTuple):
    """Fields [tasks, ...]"""

    # The domains, or tables of successors, rewards, terminal transitions and successes.
    dynamics: tuple[Tree, ...] | Stack
    slots: Tree  # From `feature_data`, with the layers that the task can read first.
    layers: Tree
    step_size: Tree
    max_steps: Tree


class AgentState(NamedTuple):
    """An agent between two steps."""

    memory: Memory
    state: State
    action: jax.Array
    task: jax.Array
    epsilon: jax.Array
    t: jax.Array  # 0 between episodes.
    total: jax.Array  # The episode's return so far.
    steps: jax.Array
    episodes: jax.Array  # Finished ones.
    peak: jax.Array  # As in `Record`.
    largest_return: jax.Array
    log: Tree  # [`logged_episodes`, columns] rows for `Episodes`, by episode modulo that; or None


class AdvanceArgs(NamedTuple):
    seed: Array
    steps: Array  # Stop at this count of steps, or at that of episodes.
    episodes: Array
    task_probs: Array  # [tasks] cumulative, on `CHANCE_SCALE`
    epsilon: Array
    length: Array  # Of the stage, over whose last quarter ε falls to 0.
    in_steps: Array


@dataclasses.dataclass(frozen=True)
class _WithSuccess:
    """A world whose state also holds whether the goal has been met, and whether it is terminal."""

    world: TabulatedWorld | DomainWorld

    def reset(self, stream: jax.Array) -> State:
        return self.world.reset(stream), jnp.float32(jnp.nan), jnp.bool_(False)

    def step(self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array) -> Transition:
        after, reward, terminal, success = self.world.transition(stream, t, state[0], action)
        return (after, jnp.fmax(state[1], success), terminal), reward, terminal

    def features(self, state: State) -> jax.Array:
        return self.world.features(state[0])

    def truncated(self, state: State) -> jax.Array:
        return ends(self.world, state[0], jnp.bool_(False))


def _build(spec: LoopSpec, worlds: Worlds, task: jax.Array) -> tuple[World, WeightTraces]:
    plain: TabulatedWorld | DomainWorld
    if isinstance(worlds.dynamics, Stack):
        plain = DomainWorld(worlds.dynamics.at(task).domain, worlds.slots, task)
    else:
        plain = TabulatedWorld(worlds.dynamics, worlds.slots, task, (task,))
    world: World = _WithSuccess(plain) if spec.logged_episodes else plain
    kind = VmappedWeightTraces if spec.vmapped else WeightTraces
    step_size, layers = get(worlds.step_size, task), get(worlds.layers, task)
    return world, kind(spec, step_size, layers, features_shape(world))


def first_state(spec: LoopSpec, worlds: Worlds, weights: jax.Array) -> AgentState:
    none, zero = jnp.uint32(0), jnp.float32(0)
    world, traces = _build(spec, worlds, none)
    state = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(world.reset, none))
    log = (
        jnp.zeros((spec.logged_episodes, EPISODE_COLUMNS), jnp.float32)
        if spec.logged_episodes
        else None
    )
    memory = traces.open(weights)
    return AgentState(memory, state, none, none, none, none, zero, none, none, zero, zero, log)


def advance(spec: LoopSpec, worlds: Worlds, agent: AgentState, args: AdvanceArgs) -> AgentState:
    def going(now: AgentState) -> jax.Array:
        return (now.steps < args.steps) & (now.episodes < args.episodes)

    return lax.while_loop(going, functools.partial(_learn_until_fold, spec, worlds, args), agent)


def _learn_until_fold(
    spec: LoopSpec, worlds: Worlds, args: AdvanceArgs, before: AgentState
) -> AgentState:
    """Learns until the episode ends, a fold is due or the steps are spent, and then folds."""
    stream, new = episode_stream(jnp.asarray(args.seed), before.episodes), before.t == 0
    zero, draw = jnp.float32(0), mix(~stream) % CHANCE_SCALE

    def past_edge(edge: jax.Array, task: jax.Array) -> jax.Array:
        return task + (get(args.task_probs, edge) <= draw).astype(jnp.uint32)

    task = jnp.where(
        new, count_up(0, len(args.task_probs) - 1, past_edge, jnp.uint32(0)), before.task
    )
    world, traces = _build(spec, worlds, task)
    done = jnp.where(args.in_steps, before.steps, before.episodes).astype(jnp.float32)
    share = jnp.clip((args.length - 1 - done) / (args.length / 4), 0, 1)
    scheduled = jnp.floor(args.epsilon * share * CHANCE_SCALE + 0.5).astype(jnp.uint32)
    epsilon = jnp.where(new, scheduled, before.epsilon)
    state = lax.cond(new, lambda: world.reset(stream), lambda: before.state)
    features = world.features(state)
    values = traces.values(before.memory, features, zero)
    behaviour = Behaviour(stream, epsilon)
    action = jnp.where(new, behaviour.action(values, before.t), before.action)
    first = Step(
        memory=before.memory,
        write=TraceWrite(features, action, zero, zero),
        state=state,
        features=features,
        action=action,
        gain=zero,
        scale=jnp.float32(1),
        total=jnp.where(new, 0, before.total),
        t=before.t,
        steps=before.steps,
        live=jnp.bool_(True),
    )
    limit = get(worlds.max_steps, task)
    stop = jnp.minimum(before.t + jnp.minimum(spec.fold_period, args.steps - before.steps), limit)
    step = functools.partial(learn_step, spec, world, traces, behaviour)
    now = _steps_until(traces, stop, step, first)
    continues, log = now.live & (now.t < limit), None
    if spec.logged_episodes:  # An unfinished episode's row is written again when it ends.
        row = jnp.stack(
            [
                x.astype(jnp.float32)
                for x in (task, now.total, now.t, *now.state[1:], jnp.float32(jnp.nan))
            ]
        )
        log = put(before.log, row, before.episodes % spec.logged_episodes)
    return AgentState(
        memory=fold(traces, now, continues),
        state=now.state,
        action=now.action,
        task=task,
        epsilon=epsilon,
        t=jnp.where(continues, now.t, 0),
        total=now.total,
        steps=now.steps,
        episodes=before.episodes + (~continues).astype(jnp.uint32),
        peak=jnp.maximum(before.peak, abs(now.gain)),
        largest_return=jnp.maximum(before.largest_return, abs(now.total)),
        log=log,
    )


def _steps_until(
    traces: WeightTraces, stop: jax.Array, step: Callable[[Step], Step], first: Step
) -> Step:
    def going(now: Step) -> jax.Array:
        return now.live & (now.t < stop)

    def step_if_going(now: Step) -> Step:
        # A step that is not live writes zeros, so the large memory needs no choice.
        memory, write, *new = step(now._replace(live=going(now)))
        chosen = jax.tree.map(functools.partial(lax.select, going(now)), new, list(now[2:]))
        return Step(memory, write, *chosen)

    if isinstance(traces, VmappedWeightTraces):
        return traces.burst(step_if_going, first)
    return lax.while_loop(going, step, first)


def evaluate(
    spec: LoopSpec, worlds: Worlds, weights: jax.Array, seed: jax.Array, episodes: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the mean greedy return in the first task, and the steps. `weights` are a memory's."""
    world, traces = _build(spec, worlds, jnp.uint32(0))

    def play(episode: jax.Array, totals: Tree) -> Tree:
        stream, limit = episode_stream(seed, episode), get(worlds.max_steps, 0)
        reward, steps = greedy_return(world, traces, (weights,), stream, limit)
        return totals[0] + reward, totals[1] + steps

    total, steps = count_up(0, episodes, play, (jnp.float32(0), jnp.uint32(0)))
    return total / episodes.astype(jnp.float32), steps
