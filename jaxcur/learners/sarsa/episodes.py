"""Sarsa(λ) for one agent in one task. Both engines run this loop."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax

from jaxcur.envs.protocol import State, Transition
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.traces import Memory, Traces, TraceWrite, pick
from jaxcur.xla.arrays import Array, Index, Tree
from jaxcur.xla.hashing import episode_stream, step_bits
from jaxcur.xla.indexing import count_up, get, put, repeat

AGENTS_AXIS = "agents"
CHANCE_SCALE = 2**16  # ε is an integer on this scale.
_STEPS_BETWEEN_CHECKS = 64  # Under `vmap`, the steps between checks that all have finished.


class World(Protocol):
    """A task as the loop sees it. `stream` and `t` identify a step's random numbers."""

    @property
    def deterministic(self) -> bool: ...

    def reset(self, stream: jax.Array) -> State: ...

    def step(
        self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array
    ) -> Transition: ...

    def features(self, state: State) -> jax.Array: ...


class Record(NamedTuple):
    returns: jax.Array  # [episodes]
    steps: jax.Array  # [episodes]
    phase_returns: jax.Array  # [phases]
    peak: jax.Array  # [] the largest sum of errors in any episode, which shows divergence
    learned: jax.Array | None  # from `Traces.close`


class Step(NamedTuple):
    memory: Memory
    write: TraceWrite  # The last step's, which is not yet in the memory.
    state: State
    features: jax.Array
    action: jax.Array
    gain: jax.Array
    scale: jax.Array
    total: jax.Array
    t: jax.Array
    steps: jax.Array  # Falls behind `t` once an agent under `vmap` has finished.
    live: jax.Array


def epsilon_greedy(values: list[jax.Array], bits: jax.Array, epsilon: jax.Array) -> jax.Array:
    """The high 16 bits decide whether to explore, and the low 16 choose among the candidates."""
    best = functools.reduce(lambda a, b: jnp.where(a > b, a, b), values)
    explore = (bits >> 16) < epsilon
    count, counts = jnp.uint32(0), []
    for value in values:
        count += (explore | (value == best)).astype(jnp.uint32)
        counts.append(count)
    choice = ((bits & 0xFFFF) * count) >> 16
    return sum(((count <= choice).astype(jnp.uint32) for count in counts[:-1]), jnp.uint32(0))


def greedy(values: list[jax.Array]) -> jax.Array:
    best, action = values[0], jnp.uint32(0)
    for other, value in enumerate(values[1:], 1):
        best, action = jnp.where(value > best, value, best), jnp.where(value > best, other, action)
    return action


def _going(spec: LoopSpec, live: jax.Array, t: jax.Array, stop: jax.Array | int) -> jax.Array:
    # With a condition for each agent, `vmap` would copy every agent's memory at every step.
    if spec.vmapped:
        live = lax.pmax(live.astype(jnp.int32), AGENTS_AXIS) > 0
    return live & (t < stop)


def _if_live(spec: LoopSpec, live: jax.Array, value: jax.Array) -> jax.Array:
    return jnp.where(live, value, 0) if spec.vmapped else value


def learn_step(
    spec: LoopSpec, world: World, traces: Traces, stream: jax.Array, epsilon: jax.Array, now: Step
) -> Step:
    # XLA copies a memory that is read and then written, so each write waits for the next step.
    memory = now.memory if spec.vmapped else traces.add(now.memory, now.write)
    state, reward, terminal = world.step(stream, now.t, now.state, now.action)
    features = world.features(state)
    values = traces.values(memory, features, now.gain)
    estimate = traces.value(memory, now.features, now.action, now.gain)
    action = epsilon_greedy(values, step_bits(stream, now.t + 1), epsilon)
    error = reward + jnp.where(terminal, 0, spec.gamma * pick(values, action)) - estimate

    live = functools.partial(_if_live, spec, now.live)
    write = TraceWrite(now.features, now.action, live(-now.gain / now.scale), live(1 / now.scale))
    return Step(
        memory=traces.note(memory, write, now.t),
        write=write,
        state=state,
        features=features,
        action=action,
        gain=now.gain + live(error * now.scale),
        scale=now.scale * spec.decay,
        total=now.total + live(reward),
        t=now.t + 1,
        steps=now.steps + live(jnp.uint32(1)),
        live=now.live & ~ends(world, state, terminal),
    )


def vmapped_steps(
    spec: LoopSpec, traces: Traces, step: Callable[[Step], Step], first: Step
) -> Step:
    """Takes all steps up to the next fold. No write waits, as a GPU would copy it at each step."""

    def written(_: jax.Array, now: Step) -> Step:
        after = step(now)
        return after._replace(memory=traces.add(after.memory, after.write), write=now.write)

    return repeat(spec.fold_period, written, first)


def ends(world: World, state: State, terminal: jax.Array) -> jax.Array:
    return terminal | world.truncated(state) if hasattr(world, "truncated") else terminal


def _learn_episode(
    spec: LoopSpec,
    world: World,
    traces: Traces,
    memory: Memory,
    stream: jax.Array,
    epsilon: jax.Array,
) -> tuple[Step, jax.Array]:
    zero, one, none = jnp.float32(0), jnp.float32(1), jnp.uint32(0)
    step = functools.partial(learn_step, spec, world, traces, stream, epsilon)

    def step_if_in_time(now: Step) -> Step:
        return step(now._replace(live=now.live & (now.t < spec.max_steps)))

    def run_and_fold(carry: tuple[Step, jax.Array]) -> tuple[Step, jax.Array]:
        now, peak = carry
        if spec.vmapped:
            now = vmapped_steps(spec, traces, step_if_in_time, now)
        else:
            stop = jnp.minimum(now.t + spec.fold_period, spec.max_steps)
            now = lax.while_loop(lambda now: now.live & (now.t < stop), step, now)
        continues = unfinished((now, peak)) if spec.folds_midway else False
        memory = traces.fold(
            traces.add(now.memory, now.write), now.gain, now.t, now.scale, continues
        )
        folded = now._replace(memory=memory, write=blank, gain=zero, scale=one)
        return folded, jnp.maximum(peak, abs(now.gain))

    def unfinished(carry: tuple[Step, jax.Array]) -> jax.Array:
        return _going(spec, carry[0].live, carry[0].t, spec.max_steps)

    state = world.reset(stream)
    features = world.features(state)
    action = epsilon_greedy(traces.values(memory, features, zero), step_bits(stream, none), epsilon)
    blank = TraceWrite(features, action, zero, zero)
    first = Step(
        memory, blank, state, features, action, zero, one, zero, none, none, jnp.bool_(True)
    )
    if spec.folds_midway:
        return lax.while_loop(unfinished, run_and_fold, (first, zero))
    return run_and_fold((first, zero))


def greedy_return(
    spec: LoopSpec, world: World, traces: Traces, memory: Memory, stream: jax.Array, limit: Tree
) -> tuple[jax.Array, jax.Array]:
    """Also returns the steps taken, which under `vmap` go past the episode's end."""

    def step(carry: tuple[State, jax.Array, jax.Array, jax.Array]) -> tuple[State, ...]:
        state, total, live, t = carry
        action = greedy(traces.values(memory, world.features(state), jnp.float32(0)))
        state, reward, terminal = world.step(stream, t, state, action)
        return (
            state,
            total + _if_live(spec, live, reward),
            live & ~ends(world, state, terminal),
            t + 1,
        )

    def step_if_in_time(_: jax.Array, carry: tuple[State, ...]) -> tuple[State, ...]:
        state, total, live, t = carry
        return step((state, total, live & (t < limit), t))

    several = functools.partial(repeat, min(spec.max_steps, _STEPS_BETWEEN_CHECKS), step_if_in_time)
    first = world.reset(stream), jnp.float32(0), jnp.bool_(True), jnp.uint32(0)
    body = several if spec.vmapped else step
    return lax.while_loop(lambda c: _going(spec, c[2], c[3], limit), body, first)[1::2]


class Schedule(NamedTuple):
    epsilons: Array  # [padded episodes] on `CHANCE_SCALE`; the curves get this length
    episodes: Index  # [] how many of them to run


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
        stream, epsilon = episode_stream(seed, episode), get(epsilons, episode)
        end, peak = _learn_episode(spec, world, traces, now.memory, stream, epsilon)
        returns, steps = put(now.returns, end.total, episode), put(now.steps, end.steps, episode)
        return _Learning(end.memory, returns, steps, jnp.maximum(now.peak, peak))

    def record(end: _Learning, phase_returns: jax.Array) -> Record:
        learned = traces.close(end.memory) if spec.keep_agents else None
        return Record(end.returns, end.steps, phase_returns, end.peak, learned)

    curves = jnp.zeros(length, jnp.float32), jnp.zeros(length, jnp.int32)
    first = _Learning(traces.open(start), *curves, jnp.float32(0))
    if spec.evaluation is None:
        return record(count_up(0, episodes, learn, first), jnp.zeros(1, jnp.float32))

    every = min(spec.evaluation.every, length)
    repeats = 1 if world.deterministic else spec.evaluation.episodes

    def learn_and_evaluate(
        phase: jax.Array, carry: tuple[_Learning, jax.Array]
    ) -> tuple[_Learning, jax.Array]:
        now = count_up(phase * every, jnp.minimum((phase + 1) * every, episodes), learn, carry[0])

        def play(episode: jax.Array, total: jax.Array) -> jax.Array:
            # Counting down from the top keeps these streams apart from the learning episodes'.
            stream = episode_stream(seed, ~(phase * repeats + episode))
            return total + greedy_return(spec, world, traces, now.memory, stream, spec.max_steps)[0]

        return now, put(carry[1], count_up(0, repeats, play, jnp.float32(0)) / repeats, phase)

    carry = first, jnp.zeros(spec.evaluation.phases(length), jnp.float32)
    return record(*count_up(0, (episodes + every - 1) // every, learn_and_evaluate, carry))
