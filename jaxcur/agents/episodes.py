"""Sarsa(λ) for one agent in one task. Both engines run this loop."""

import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax

from jaxcur.agents.indexing import count_up, get, put
from jaxcur.agents.noise import episode_stream, step_bits
from jaxcur.agents.rules import Rules
from jaxcur.agents.traces import Mark, Table, Traces, pick

AGENTS_AXIS = "agents"
CHANCE_SCALE = 2**16  # ε is an integer on this scale.


class World(Protocol):
    """A task as the loop sees it. `stream` and `t` identify a step's random numbers."""

    @property
    def deterministic(self) -> bool: ...

    def reset(self, stream: jax.Array) -> Any: ...

    def step(self, stream: jax.Array, t: jax.Array, state: Any, action: Any) -> tuple[Any, ...]: ...

    def features(self, state: Any) -> jax.Array: ...


class Record(NamedTuple):
    returns: jax.Array  # [episodes]
    actions: jax.Array  # [episodes]
    evaluations: jax.Array  # [phases]
    peak: jax.Array  # [] the largest sum of errors in any episode, which shows divergence
    learned: jax.Array | None  # from `Traces.close`


class _Step(NamedTuple):
    table: Table
    mark: Mark  # The last step's, which is not yet in the table.
    state: Any
    features: jax.Array
    action: jax.Array
    gain: jax.Array
    scale: jax.Array
    total: jax.Array
    t: jax.Array
    steps: jax.Array  # Falls behind `t` once an agent in lockstep has finished.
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


def _greedy(values: list[jax.Array]) -> jax.Array:
    best, action = values[0], jnp.uint32(0)
    for other, value in enumerate(values[1:], 1):
        best, action = jnp.where(value > best, value, best), jnp.where(value > best, other, action)
    return action


def _going(rules: Rules, live: jax.Array, t: jax.Array, stop: Any) -> jax.Array:
    # One condition for all agents: otherwise `vmap` selects over every table at every step.
    if rules.lockstep:
        live = lax.pmax(live.astype(jnp.int32), AGENTS_AXIS) > 0
    return live & (t < stop)


def _if_live(rules: Rules, live: jax.Array, value: Any) -> Any:
    return jnp.where(live, value, 0) if rules.lockstep else value


def _learn_episode(
    rules: Rules, world: World, traces: Traces, table: Table, stream: jax.Array, epsilon: jax.Array
) -> tuple[_Step, jax.Array]:
    zero, one, none = jnp.float32(0), jnp.float32(1), jnp.uint32(0)

    def step(now: _Step) -> _Step:
        # XLA copies a table that is read and then written, so each write waits for the next step.
        table = traces.add(now.table, now.mark)
        state, reward, terminal = world.step(stream, now.t, now.state, now.action)
        features = world.features(state)
        values = traces.values(table, features, now.gain)
        estimate = traces.value(table, now.features, now.action, now.gain)
        action = epsilon_greedy(values, step_bits(stream, now.t + 1), epsilon)
        error = reward + jnp.where(terminal, 0, rules.gamma * pick(values, action)) - estimate

        live = functools.partial(_if_live, rules, now.live)
        mark = Mark(now.features, now.action, live(-now.gain / now.scale), live(1 / now.scale))
        return _Step(
            table=traces.note(table, mark, now.t),
            mark=mark,
            state=state,
            features=features,
            action=action,
            gain=now.gain + live(error * now.scale),
            scale=now.scale * rules.decay,
            total=now.total + live(reward),
            t=now.t + 1,
            steps=now.steps + live(jnp.uint32(1)),
            live=now.live & ~terminal,
        )

    def run_and_fold(carry: tuple[_Step, jax.Array]) -> tuple[_Step, jax.Array]:
        now, peak = carry
        stop = jnp.minimum(now.t + rules.fold_period, rules.max_steps)
        now = lax.while_loop(lambda now: _going(rules, now.live, now.t, stop), step, now)
        goes_on = unfinished((now, peak)) if rules.folds_midway else False
        table = traces.fold(traces.add(now.table, now.mark), now.gain, now.t, now.scale, goes_on)
        folded = now._replace(table=table, mark=blank, gain=zero, scale=one)
        return folded, jnp.maximum(peak, abs(now.gain))

    def unfinished(carry: tuple[_Step, jax.Array]) -> jax.Array:
        return _going(rules, carry[0].live, carry[0].t, rules.max_steps)

    state = world.reset(stream)
    features = world.features(state)
    action = epsilon_greedy(traces.values(table, features, zero), step_bits(stream, none), epsilon)
    blank = Mark(features, action, zero, zero)
    first = _Step(
        table, blank, state, features, action, zero, one, zero, none, none, jnp.bool_(True)
    )
    if rules.folds_midway:
        return lax.while_loop(unfinished, run_and_fold, (first, zero))
    return run_and_fold((first, zero))


def _greedy_return(
    rules: Rules, world: World, traces: Traces, table: Table, stream: jax.Array
) -> jax.Array:
    def step(carry: Any) -> Any:
        state, total, live, t = carry
        action = _greedy(traces.values(table, world.features(state), jnp.float32(0)))
        state, reward, terminal = world.step(stream, t, state, action)
        return state, total + _if_live(rules, live, reward), live & ~terminal, t + 1

    first = world.reset(stream), jnp.float32(0), jnp.bool_(True), jnp.uint32(0)
    return lax.while_loop(lambda c: _going(rules, c[2], c[3], rules.max_steps), step, first)[1]


def train_agent(
    rules: Rules,
    world: World,
    traces: Traces,
    start: jax.Array,
    seed: jax.Array,
    epsilons: jax.Array,
    episodes: jax.Array,
) -> Record:
    """Runs the first `episodes` of `epsilons`, whose padded length is that of the curves."""

    def learn(episode: jax.Array, carry: Any) -> Any:
        table, returns, actions, peak = carry
        stream = episode_stream(seed, episode)
        end, latest = _learn_episode(rules, world, traces, table, stream, get(epsilons, episode))
        returns, actions = put(returns, end.total, episode), put(actions, end.steps, episode)
        return end.table, returns, actions, jnp.maximum(peak, latest)

    returns, actions = jnp.zeros(len(epsilons), jnp.float32), jnp.zeros(len(epsilons), jnp.int32)
    carry = traces.open(start), returns, actions, jnp.float32(0)
    if rules.evaluation is None:
        table, returns, actions, peak = count_up(0, episodes, learn, carry)
        return Record(returns, actions, jnp.zeros(1, jnp.float32), peak, traces.close(table))

    every = min(rules.evaluation.every, len(epsilons))
    repeats = 1 if world.deterministic else rules.evaluation.episodes

    def learn_and_evaluate(phase: jax.Array, both: Any) -> Any:
        carry, evaluations = both
        carry = count_up(phase * every, jnp.minimum((phase + 1) * every, episodes), learn, carry)

        def play(repeat: jax.Array, total: jax.Array) -> jax.Array:
            # Counting down from the top keeps these streams apart from the learning episodes'.
            stream = episode_stream(seed, ~(phase * repeats + repeat))
            return total + _greedy_return(rules, world, traces, carry[0], stream)

        return carry, put(evaluations, count_up(0, repeats, play, jnp.float32(0)) / repeats, phase)

    both = carry, jnp.zeros(rules.evaluation.phases(len(epsilons)), jnp.float32)
    carry, evaluations = count_up(0, (episodes + every - 1) // every, learn_and_evaluate, both)
    return Record(carry[1], carry[2], evaluations, carry[3], None)
