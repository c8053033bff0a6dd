"""Sarsa(λ) for one agent that can stop at any step, and draws each episode from several tasks.

It takes the steps of step.py with the random numbers of episodes.py, and learns on the weights.
`first_state`, `advance` and `evaluate` run in compiled code, and session.py batches them.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.envs.protocol import State, Transition
from jaxcur.envs.stacking import Stack, compiled_forms, groups_by_shape, in_one_shape
from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.sarsa.engines import (
    LargeTabulatedEngine,
    WeightSpaceEngine,
    feature_rows,
    layer_offsets,
)
from jaxcur.learners.sarsa.episodes import greedy_return
from jaxcur.learners.sarsa.settings import LoopSpec
from jaxcur.learners.sarsa.step import (
    CHANCE_SCALE,
    Behaviour,
    Step,
    World,
    episode_ends,
    fold,
    learn_step,
)
from jaxcur.learners.sarsa.tiles import TileLayer
from jaxcur.learners.sarsa.traces import TraceWrite, WeightMemory, WeightTraces
from jaxcur.learners.sarsa.transfer import Layers
from jaxcur.learners.sarsa.vmapped_loop import VmappedWeightTraces
from jaxcur.learners.sarsa.worlds import (
    ComputedSlots,
    DomainWorld,
    FeatureData,
    Tables,
    TabulatedWorld,
    features_shape,
    stacked,
    with_equal_states,
    world_in_stack,
)
from jaxcur.tasks.buffer import EPISODE_COLUMNS
from jaxcur.xla.arrays import Array
from jaxcur.xla.hashing import episode_stream, mix
from jaxcur.xla.indexing import count_up, get, put


class Worlds(NamedTuple):
    """A stage's tasks, as agents with certain layers see them. Fields [tasks, ...]"""

    dynamics: Tables | Stack
    slots: FeatureData  # From `slot_data`, for the layers that the task reads.
    layer_counts: Array  # How many layers the task reads.
    step_sizes: Array
    max_steps: Array


def stack_worlds(
    engines: Sequence[WeightSpaceEngine],
    tile_layers: Mapping[str, TileLayer],
    layers: Layers,
    readable: Sequence[Layers],
    *,
    evaluation: bool,
) -> Worlds:
    """Stacks some tasks for agents that have these layers.

    Args:
      engines: An engine for each task, all of one kind.
      tile_layers: By name, the agents' layers, and the own layer of each task that reads none.
      layers: The agents' layers, in the order of their weights.
      readable: For each task, the layers that it reads.
      evaluation: Whether the tasks are to be evaluated, and not trained in.

    Raises:
      InputError: If the tasks are too different to be stacked.
    """
    offset_of = dict(zip(layers, layer_offsets([tile_layers[n] for n in layers]), strict=True))
    rows = feature_rows(max(map(len, readable)))
    slots = []
    step_sizes = []
    for engine, names in zip(engines, readable, strict=True):
        if names:
            read = [tile_layers[name] for name in names]
            offsets = np.array([offset_of[name] for name in names], np.uint32)
        else:  # The task's own layer stands in for the shapes, and is never read.
            read = [tile_layers[engine.task.name]]
            offsets = np.zeros(1, np.uint32)
        slots.append(engine.slot_data(read, offsets, rows))
        step_sizes.append(engine.step_size(len(read)))
    if not any(isinstance(of_task, ComputedSlots) for of_task in slots):
        slots = with_equal_states(slots)

    tasks = [engine.task for engine in engines]
    tables = [e.dynamics(with_success=True) for e in engines if isinstance(e, LargeTabulatedEngine)]
    dynamics: Tables | Stack
    if tables:
        dynamics = stacked(with_equal_states(tables))
    else:
        dynamics = _stacked_domains(tasks, slots, evaluation=evaluation)
    return Worlds(
        dynamics=dynamics,
        slots=stacked(slots),
        layer_counts=np.array([len(names) for names in readable], np.uint32),
        step_sizes=np.array(step_sizes, np.float32),
        max_steps=np.array([task.max_steps for task in tasks], np.uint32),
    )


def _stacked_domains(
    tasks: Sequence[Task], slots: Sequence[FeatureData], *, evaluation: bool
) -> Stack:
    forms = compiled_forms(tasks, evaluation=evaluation)
    # Under `vmap` every branch of a switch runs, and a Python environment must step only once.
    in_python = any(task.spec.python_callback for task in tasks)
    aligned = forms if in_python else in_one_shape(forms)
    if aligned is None or len(groups_by_shape(list(zip(aligned, slots, strict=True)))) > 1:
        raise InputError(
            "Sarsa(λ) mixes tasks that are all tabulated, or whose states have one shape and that "
            "have as many variables"
        )
    return Stack.of(aligned)


class AgentState(NamedTuple):
    """An agent between two steps. Its memory is folded."""

    memory: WeightMemory
    state: State
    action: jax.Array  # The action that the agent is about to take.
    task: jax.Array  # This episode's task, as an index into `Worlds`.
    epsilon: jax.Array  # This episode's ε.
    t: jax.Array  # The steps of this episode so far, or 0 between episodes.
    total: jax.Array  # The episode's return so far.
    steps: jax.Array  # The steps in the whole stage.
    episodes: jax.Array  # How many episodes have ended.
    peak: jax.Array  # As in `Record`.
    largest_return: jax.Array  # In absolute value.
    # [`logged_episodes`, columns] rows for `Episodes`. Episode e is in row e modulo their number.
    log: jax.Array | None


class AdvanceArgs(NamedTuple):
    """What one agent is to do in a call of `advance`."""

    seed: Array  # [2]
    steps: Array  # The agent stops at this count of steps,
    episodes: Array  # or at this count of episodes.
    task_probs: Array  # [tasks] cumulative, out of `CHANCE_SCALE`
    epsilon: Array
    length: Array  # Of the stage, over whose last quarter ε falls to 0.
    in_steps: Array  # Whether `length` counts steps. Otherwise it counts episodes.


@dataclasses.dataclass(frozen=True)
class _WithOutcome:
    """A world whose state is (the inner state, the episode's success, whether it is terminal).

    A checkpoint knows these three by their positions.
    """

    world: TabulatedWorld | DomainWorld

    def reset(self, stream: jax.Array) -> State:
        return self.world.reset(stream), jnp.float32(jnp.nan), jnp.bool_(False)

    def step(self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array) -> Transition:
        inner, success_so_far, _ = state
        inner, reward, terminal, success = self.world.transition(stream, t, inner, action)
        return (inner, jnp.fmax(success_so_far, success), terminal), reward, terminal

    def features(self, state: State) -> jax.Array:
        return self.world.features(state[0])

    def truncated(self, state: State) -> jax.Array:
        return episode_ends(self.world, state[0], jnp.bool_(False))


def _build(spec: LoopSpec, worlds: Worlds, task: jax.Array) -> tuple[World, WeightTraces]:
    """Returns the world and the traces for an episode in this task."""
    plain = world_in_stack(worlds.dynamics, worlds.slots, task=task, group=task)
    world: World = _WithOutcome(plain) if spec.logged_episodes else plain
    kind = VmappedWeightTraces if spec.vmapped else WeightTraces
    step_size = get(worlds.step_sizes, task)
    layer_count = get(worlds.layer_counts, task)
    return world, kind(spec, step_size, layer_count, features_shape(world))


def first_state(spec: LoopSpec, worlds: Worlds, weights: jax.Array) -> AgentState:
    """Returns an agent with these [slots, A] weights, before its first episode."""
    integer_zero = jnp.uint32(0)
    zero = jnp.float32(0)
    world, traces = _build(spec, worlds, integer_zero)
    shapes = jax.eval_shape(world.reset, integer_zero)
    state = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    log = None
    if spec.logged_episodes:
        log = jnp.zeros((spec.logged_episodes, EPISODE_COLUMNS), jnp.float32)
    return AgentState(
        memory=traces.open(weights),
        state=state,
        action=integer_zero,
        task=integer_zero,
        epsilon=integer_zero,
        t=integer_zero,
        total=zero,
        steps=integer_zero,
        episodes=integer_zero,
        peak=zero,
        largest_return=zero,
        log=log,
    )


def advance(spec: LoopSpec, worlds: Worlds, agent: AgentState, args: AdvanceArgs) -> AgentState:
    """Trains the agent until it reaches `args.steps` or `args.episodes`."""

    def goes_on(now: AgentState) -> jax.Array:
        return (now.steps < args.steps) & (now.episodes < args.episodes)

    return lax.while_loop(goes_on, functools.partial(_learn_until_fold, spec, worlds, args), agent)


def _learn_until_fold(
    spec: LoopSpec, worlds: Worlds, args: AdvanceArgs, before: AgentState
) -> AgentState:
    """Learns until the episode ends, a fold is due or the steps are spent, and then folds."""
    stream = episode_stream(jnp.asarray(args.seed), before.episodes)
    is_new = before.t == 0
    zero = jnp.float32(0)
    task = jnp.where(is_new, _drawn_task(args.task_probs, stream), before.task)
    world, traces = _build(spec, worlds, task)
    epsilon = jnp.where(is_new, _scheduled_epsilon(args, before), before.epsilon)
    state = lax.cond(is_new, lambda: world.reset(stream), lambda: before.state)
    features = world.features(state)
    values = traces.values(before.memory, features, zero)
    behaviour = Behaviour(stream, epsilon)
    action = jnp.where(is_new, behaviour.action(values, before.t), before.action)
    first = Step(
        memory=before.memory,
        write=TraceWrite(features, action, zero, zero),
        state=state,
        features=features,
        action=action,
        gain=zero,
        scale=jnp.float32(1),
        total=jnp.where(is_new, 0, before.total),
        t=before.t,
        steps=before.steps,
        live=jnp.bool_(True),
    )
    max_steps = get(worlds.max_steps, task)
    allowed = jnp.minimum(spec.fold_period, args.steps - before.steps)
    stop = jnp.minimum(before.t + allowed, max_steps)
    step = functools.partial(learn_step, spec, world, traces, behaviour)
    now = _steps_until(traces, stop, step, first)
    continues = now.live & (now.t < max_steps)
    log = before.log
    if log is not None:  # An unfinished episode's row is written again when the episode ends.
        log = put(log, _episode_row(task, now), before.episodes % spec.logged_episodes)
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


def _drawn_task(cumulative_probs: Array, stream: jax.Array) -> jax.Array:
    """Draws an episode's task, by counting the cumulative probabilities that a draw reaches."""
    draw = mix(~stream) % CHANCE_SCALE

    def count(index: jax.Array, task: jax.Array) -> jax.Array:
        return task + (get(cumulative_probs, index) <= draw).astype(jnp.uint32)

    return count_up(0, len(cumulative_probs) - 1, count, jnp.uint32(0))


def _scheduled_epsilon(args: AdvanceArgs, agent: AgentState) -> jax.Array:
    """Returns the agent's current ε, as a whole number out of `CHANCE_SCALE`.

    The schedule is `epsilon_schedule` in compiled code, and counts either steps or episodes.
    """
    done = jnp.where(args.in_steps, agent.steps, agent.episodes).astype(jnp.float32)
    share = jnp.clip((args.length - 1 - done) / (args.length / 4), 0, 1)
    return jnp.floor(args.epsilon * share * CHANCE_SCALE + 0.5).astype(jnp.uint32)


def _episode_row(task: jax.Array, now: Step) -> jax.Array:
    """Returns the fields of `Episodes` for an episode in a `_WithOutcome` world."""
    _, success, terminal = now.state
    value_error = jnp.float32(jnp.nan)
    fields = task, now.total, now.t, success, terminal, value_error
    return jnp.stack([field.astype(jnp.float32) for field in fields])


def _steps_until(
    traces: WeightTraces, stop: jax.Array, step: Callable[[Step], Step], first: Step
) -> Step:
    """Steps until the episode ends or `t` reaches `stop`."""

    def goes_on(now: Step) -> jax.Array:
        return now.live & (now.t < stop)

    def step_if_going_on(now: Step) -> Step:
        # A step that is not live writes zeros, so only the small fields have to be chosen.
        after = step(now._replace(live=goes_on(now)))
        chosen = jax.tree.map(
            functools.partial(lax.select, goes_on(now)),
            after._replace(memory=None, write=None),
            now._replace(memory=None, write=None),
        )
        return chosen._replace(memory=after.memory, write=after.write)

    if isinstance(traces, VmappedWeightTraces):
        return traces.burst(step_if_going_on, first)
    return lax.while_loop(goes_on, step, first)


def evaluate(
    spec: LoopSpec, worlds: Worlds, weights: jax.Array, seed: jax.Array, episodes: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Plays greedy episodes in the first task of `worlds`, with the weights of a `WeightMemory`.

    Returns:
      The mean return, and the steps of all episodes together.
    """
    world, traces = _build(spec, worlds, jnp.uint32(0))
    memory = WeightMemory.for_reading(weights)

    def play(episode: jax.Array, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total, steps = sums
        stream = episode_stream(seed, episode)
        max_steps = get(worlds.max_steps, 0)
        episode_return, episode_steps = greedy_return(world, traces, memory, stream, max_steps)
        return total + episode_return, steps + episode_steps

    total, steps = count_up(0, episodes, play, (jnp.float32(0), jnp.uint32(0)))
    return total / episodes.astype(jnp.float32), steps
