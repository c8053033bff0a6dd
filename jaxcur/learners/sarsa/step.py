"""One step of Sarsa(λ). Every loop takes this step, on a CPU and on an accelerator.

`sarsa_update` has the arithmetic, and says how it relates to the textbook's. `learn_step` wraps
that arithmetic in acting, and in reading and writing the agent's memory.

The values of a state's actions are a Python list of scalars, and not an array. The loops over that
list are unrolled when they are traced, so a step needs no reduction.
"""

import functools
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxcur.envs.protocol import State, Transition
from jaxcur.learners.sarsa.settings import LoopSpec
from jaxcur.learners.sarsa.traces import Memory, Traces, TraceWrite
from jaxcur.xla.arrays import Index
from jaxcur.xla.hashing import step_bits

CHANCE_SCALE = 2**16  # A probability such as ε is an integer out of this.


class World(Protocol):
    """A task as a compiled loop sees it. A world with a time limit also has `truncated(state)`."""

    def reset(self, stream: jax.Array) -> State:
        """Returns the first state of the episode whose random numbers come from `stream`."""

    def step(self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array) -> Transition:
        """Takes the episode's step `t`. Returns the next state, the reward and `terminal`."""

    def features(self, state: State) -> jax.Array:
        """Returns the state's [layers, tilings] slots or, in state space, its number."""


def episode_ends(world: World, state: State, terminal: jax.Array) -> jax.Array:
    """Whether the world ends the episode here, as terminal or by a time limit of its own."""
    if hasattr(world, "truncated"):
        return terminal | world.truncated(state)
    return terminal


def value_of(values: list[jax.Array], action: Index) -> jax.Array:
    """Returns `values[action]` for an action that is traced."""
    chosen = values[0]
    for candidate, value in enumerate(values[1:], 1):
        chosen = jnp.where(action == candidate, value, chosen)
    return chosen


def epsilon_greedy(values: list[jax.Array], bits: jax.Array, epsilon: jax.Array) -> jax.Array:
    """Chooses uniformly among all actions with probability ε, and else among the best actions.

    Args:
      values: The value of each action.
      bits: A random uint32. Its high half decides whether to explore, and its low half chooses.
      epsilon: ε, out of `CHANCE_SCALE`.
    """
    best = functools.reduce(lambda a, b: jnp.where(a > b, a, b), values)
    explore = (bits >> 16) < epsilon
    candidates = jnp.uint32(0)
    running_counts = []  # For each action, the candidates up to and including it.
    for value in values:
        candidates += (explore | (value == best)).astype(jnp.uint32)
        running_counts.append(candidates)
    choice = ((bits & 0xFFFF) * candidates) >> 16
    # The chosen action's index is the number of actions that come before it.
    comes_before = ((count <= choice).astype(jnp.uint32) for count in running_counts[:-1])
    return sum(comes_before, jnp.uint32(0))


def greedy(values: list[jax.Array]) -> jax.Array:
    """Returns the first of the best actions."""
    best = values[0]
    action = jnp.uint32(0)
    for candidate, value in enumerate(values[1:], 1):
        new_best = jnp.where(value > best, value, best)
        action = jnp.where(value > best, candidate, action)
        best = new_best
    return action


class Behaviour(NamedTuple):
    """How an agent acts during one episode."""

    stream: jax.Array  # The episode's random numbers come from this word.
    epsilon: jax.Array  # Out of `CHANCE_SCALE`.
    learns: jax.Array | bool = True  # False in an evaluation, which is greedy and changes nothing.

    def action(self, values: list[jax.Array], t: jax.Array) -> jax.Array:
        """Chooses the action of step `t`, given the value of each action."""
        # Without random bits or ε, the choice is the first of the best actions, as in `greedy`.
        bits = _zero_unless(self.learns, step_bits(self.stream, t))
        return epsilon_greedy(values, bits, _zero_unless(self.learns, self.epsilon))


class Update(NamedTuple):
    """What a step does to the lazy traces. `sarsa_update` defines the terms."""

    base: jax.Array  # base += this × αφ
    trace: jax.Array  # trace += this × αφ
    gain: jax.Array  # The new gain.
    scale: jax.Array  # The new scale.


def sarsa_update(
    spec: LoopSpec,
    *,
    value: jax.Array,
    reward: jax.Array,
    terminal: jax.Array,
    next_value: jax.Array,
    gain: jax.Array,
    scale: jax.Array,
    learns: jax.Array | bool = True,
    live: jax.Array | bool = True,
) -> Update:
    """Computes one update of Sarsa(λ) with accumulating traces.

    With Q(s, a) = w·φ(s, a), the textbook's step (Sutton and Barto, section 12.7) is

        δ = r + γ Q(s', a') − Q(s, a)
        z = γλ z + φ(s, a)
        w = w + α δ z

    That step changes every entry of z and w. Lazy traces hold the same two vectors as

        w = base + gain × trace
        α z = scale × trace

    where `gain` and `scale` are scalars. Here z is the trace that a step has just used, and `scale`
    is the value which that step received. The step then becomes

        trace += α φ / scale         which adds φ to z,
        base  −= α φ gain / scale    which keeps the line above from changing w,
        gain  += δ scale             which adds δ scale × trace = α δ z to w,
        scale *= γλ                  which decays z for the next step.

    So w and z are the textbook's, but only the entries at which φ is 1 are touched. This function
    computes the scalars, and `Traces.add` multiplies the first two by αφ. α is the setting `alpha`
    divided by the number of active tiles, and λ is the setting `lambda`.

    Args:
      spec: It holds γ as `gamma`, and γλ as `decay`.
      value: Q(s, a).
      reward: r.
      terminal: Whether s' is terminal, so that Q(s', a') counts as 0.
      next_value: Q(s', a').
      gain: The sum of δ × scale over the steps since the last fold. A fold adds the traces to the
        weights (see traces.py), and resets `gain` to 0 and `scale` to 1.
      scale: (γλ)^t, where t counts the steps since the last fold.
      learns: False throughout an evaluation, whose gain and traces then stay at zero.
      live: False for an agent that only waits for others. The update then changes nothing.

    Returns:
      The factors of αφ for the base and the trace, and the new gain and scale.
    """
    td_error = reward + jnp.where(terminal, 0, spec.gamma * next_value) - value
    if live is not True:
        learns = live & learns
    return Update(
        base=_zero_unless(live, -gain) / scale,
        trace=_zero_unless(learns, jnp.ones_like(scale)) / scale,
        gain=gain + _zero_unless(learns, td_error) * scale,
        scale=scale * spec.decay if live is True else jnp.where(live, scale * spec.decay, scale),
    )


def _zero_unless(condition: jax.Array | bool, value: jax.Array) -> jax.Array:
    """Returns `value` where the condition holds, and else 0. A plain True adds no operation."""
    return value if condition is True else jnp.where(condition, value, 0)


class Step(NamedTuple):
    """An agent within an episode, about to take `action` in `state`."""

    memory: Memory
    write: TraceWrite | None  # The last step's write, which is not yet in the memory.
    state: State
    features: jax.Array  # The features of `state`.
    action: jax.Array
    gain: jax.Array  # As in `sarsa_update`.
    scale: jax.Array
    total: jax.Array  # The episode's return so far.
    t: jax.Array  # The steps of this episode, with those spent waiting under `vmap`.
    steps: jax.Array  # The steps that were really taken.
    live: jax.Array  # Whether the episode goes on.

    def with_blank_write(self) -> "Step":
        """Adds a write that changes nothing, for a loop whose carry must always hold a write."""
        zero = jnp.float32(0)
        return self._replace(write=TraceWrite(self.features, self.action, zero, zero))


def first_step(world: World, traces: Traces, behaviour: Behaviour, memory: Memory) -> Step:
    """Starts an episode and chooses its first action. The traces in `memory` must be cleared."""
    zero = jnp.float32(0)
    t = jnp.uint32(0)
    state = world.reset(behaviour.stream)
    features = world.features(state)
    return Step(
        memory=memory,
        write=None,
        state=state,
        features=features,
        action=behaviour.action(traces.values(memory, features, zero), t),
        gain=zero,
        scale=jnp.float32(1),
        total=zero,
        t=t,
        steps=t,
        live=jnp.bool_(True),
    )


def learn_step(
    spec: LoopSpec, world: World, traces: Traces, behaviour: Behaviour, now: Step
) -> Step:
    """Takes a in s, observes r and s', chooses a', and learns as `sarsa_update` says.

    As in the textbook, a' is chosen before the weights change, and the next step computes Q(s', a')
    again from the changed weights.

    Args:
      spec: The loop's constants, with γ and γλ.
      world: The task.
      traces: Reads and writes the agent's memory. It holds the step size α.
      behaviour: The episode's ε and random numbers.
      now: The agent in s, having chosen a.

    Returns:
      The agent in s', having chosen a'. Under `vmap` all agents step together, so an agent that is
      not `live` is stepped too, but learns nothing and adds nothing to its return.
    """
    # XLA copies a memory that is read and then written, so each write waits for the next step.
    memory = now.memory if now.write is None else traces.add(now.memory, now.write)
    next_state, reward, terminal = world.step(behaviour.stream, now.t, now.state, now.action)
    next_features = world.features(next_state)
    next_values = traces.values(memory, next_features, now.gain)
    value = traces.value(memory, now.features, now.action, now.gain)
    next_action = behaviour.action(next_values, now.t + 1)
    live = now.live if spec.vmapped else True
    update = sarsa_update(
        spec,
        value=value,
        reward=reward,
        terminal=terminal,
        next_value=value_of(next_values, next_action),
        gain=now.gain,
        scale=now.scale,
        learns=behaviour.learns,
        live=live,
    )
    write = TraceWrite(now.features, now.action, update.base, update.trace)
    return Step(
        memory=traces.note(memory, write, now.t),
        write=write,
        state=next_state,
        features=next_features,
        action=next_action,
        gain=update.gain,
        scale=update.scale,
        total=now.total + _zero_unless(live, reward),
        t=now.t + 1,
        steps=now.steps + _zero_unless(live, jnp.uint32(1)),
        live=now.live & ~episode_ends(world, next_state, terminal),
    )


def fold(traces: Traces, now: Step, continues: jax.Array | bool) -> Memory:
    """Applies the last step's write, and folds. `continues` says whether the episode goes on."""
    assert now.write is not None
    return traces.fold(traces.add(now.memory, now.write), now.gain, now.t, now.scale, continues)
