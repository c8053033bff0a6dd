"""One step of Sarsa(λ). Every engine takes this step, on a CPU and on an accelerator."""

import functools
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxcur.envs.protocol import State, Transition
from jaxcur.learners.sarsa.spec import LoopSpec
from jaxcur.learners.sarsa.traces import Memory, Traces, TraceWrite
from jaxcur.xla.arrays import Index
from jaxcur.xla.hashing import step_bits

CHANCE_SCALE = 2**16  # ε is an integer on this scale.


class World(Protocol):
    """A task as the loop sees it. `stream` and `t` identify a step's random numbers."""

    def reset(self, stream: jax.Array) -> State: ...

    def step(
        self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array
    ) -> Transition: ...

    def features(self, state: State) -> jax.Array: ...


def ends(world: World, state: State, terminal: jax.Array) -> jax.Array:
    """Whether the world ends the episode here, as terminal or by a time limit of its own."""
    return terminal | world.truncated(state) if hasattr(world, "truncated") else terminal


def pick(values: list[jax.Array], action: Index) -> jax.Array:
    """Returns `values[action]`."""
    chosen = values[0]
    for other, value in enumerate(values[1:], 1):
        chosen = jnp.where(action == other, value, chosen)
    return chosen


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
    """Returns the first of the best actions."""
    best, action = values[0], jnp.uint32(0)
    for other, value in enumerate(values[1:], 1):
        best, action = jnp.where(value > best, value, best), jnp.where(value > best, other, action)
    return action


class Behaviour(NamedTuple):
    """How an agent acts during one episode."""

    stream: jax.Array  # The episode's random numbers come from this word.
    epsilon: jax.Array  # On `CHANCE_SCALE`.
    learns: jax.Array | bool = True  # An evaluation is greedy, and changes nothing.

    def action(self, values: list[jax.Array], t: jax.Array) -> jax.Array:
        """Chooses the action of step `t` from the value of each."""
        # Without random bits or ε, the choice is the first of the best actions, as in `greedy`.
        bits = _only_if(self.learns, step_bits(self.stream, t))
        return epsilon_greedy(values, bits, _only_if(self.learns, self.epsilon))


class Update(NamedTuple):
    """What a step does to lazy traces, in the terms of `traces.py`."""

    base: jax.Array  # The step's features are added to the base with this factor,
    trace: jax.Array  # and to the trace with this one.
    gain: jax.Array
    scale: jax.Array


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
    """The arithmetic of a step, which stands for the textbook's

        δ = r + γ Q(s', a') − Q(s, a);  z = γλ z + φ(s, a);  w = w + α δ z

    (Sutton and Barto, section 12.7). The step size α is part of the features that `Traces` add.

    Args:
      value, next_value: Q(s, a) and Q(s', a').
      reward, terminal: Of the transition from s to s'.
      gain: The sum of δ (γλ)^t over the steps since the last fold.
      scale: (γλ)^t, with t counted from the last fold.
      learns: False throughout an evaluation, whose gain and traces then stay at zero.
      live: False for an agent that only waits for others. The update then changes nothing.
    """
    error = reward + jnp.where(terminal, 0, spec.gamma * next_value) - value
    learns = learns if live is True else live & learns
    return Update(
        base=_only_if(live, -gain) / scale,
        trace=_only_if(learns, jnp.ones_like(scale)) / scale,
        gain=gain + _only_if(learns, error) * scale,
        scale=scale * spec.decay if live is True else jnp.where(live, scale * spec.decay, scale),
    )


def _only_if(condition: jax.Array | bool, value: jax.Array) -> jax.Array:
    return value if condition is True else jnp.where(condition, value, 0)


class Step(NamedTuple):
    """An agent within an episode, about to take `action` in `state`."""

    memory: Memory
    write: TraceWrite | None  # The last step's, which is not yet in the memory.
    state: State
    features: jax.Array
    action: jax.Array
    gain: jax.Array  # As in `sarsa_update`.
    scale: jax.Array
    total: jax.Array  # The return so far.
    t: jax.Array
    steps: jax.Array  # Falls behind `t` once an agent under `vmap` has finished.
    live: jax.Array  # Whether the episode goes on.

    def with_blank_write(self) -> "Step":
        """Returns it with a write that changes nothing, for a loop that has to carry one."""
        zero = jnp.float32(0)
        return self._replace(write=TraceWrite(self.features, self.action, zero, zero))


def first_step(world: World, traces: Traces, behaviour: Behaviour, memory: Memory) -> Step:
    """Starts an episode. The traces in `memory` must be folded."""
    zero, t = jnp.float32(0), jnp.uint32(0)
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
    """Takes the action, chooses the next one and learns from the transition.

    Under `vmap` all agents step together, so for one that is not `live` the step has no effect.
    """
    # XLA copies a memory that is read and then written, so each write waits for the next step.
    memory = now.memory if now.write is None else traces.add(now.memory, now.write)
    state, reward, terminal = world.step(behaviour.stream, now.t, now.state, now.action)
    features = world.features(state)
    values = traces.values(memory, features, now.gain)
    value = traces.value(memory, now.features, now.action, now.gain)
    action = behaviour.action(values, now.t + 1)
    live = now.live if spec.vmapped else True
    update = sarsa_update(
        spec,
        value=value,
        reward=reward,
        terminal=terminal,
        next_value=pick(values, action),
        gain=now.gain,
        scale=now.scale,
        learns=behaviour.learns,
        live=live,
    )
    write = TraceWrite(now.features, now.action, update.base, update.trace)
    return Step(
        memory=traces.note(memory, write, now.t),
        write=write,
        state=state,
        features=features,
        action=action,
        gain=update.gain,
        scale=update.scale,
        total=now.total + _only_if(live, reward),
        t=now.t + 1,
        steps=now.steps + _only_if(live, jnp.uint32(1)),
        live=now.live & ~ends(world, state, terminal),
    )


def fold(traces: Traces, now: Step, continues: jax.Array | bool) -> Memory:
    """Returns the memory with the last write and the gain in it, as `Traces.fold` does."""
    assert now.write is not None
    return traces.fold(traces.add(now.memory, now.write), now.gain, now.t, now.scale, continues)
