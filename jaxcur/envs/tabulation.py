"""Lists a finite, deterministic domain's states by running its own functions."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import partial_eval

from jaxcur.envs.built_in import random_action
from jaxcur.envs.dynamics import DomainArgument, random_key, transition
from jaxcur.envs.protocol import Domain, State
from jaxcur.xla.arrays import Tree
from jaxcur.xla.device import UNOPTIMISED, known_options, on_cpu

MAX_STATES = 200_000
_MAX_ROUNDS = 5_000  # A state that holds a counter would take a round for each count.
_CHUNK = 256
_ANY_KEY = np.zeros(2, np.uint32)


@dataclasses.dataclass(frozen=True, eq=False)
class Transitions:
    """A whole task in arrays over S states and A actions. State 0 is the start."""

    states: State  # Leaves [S, ...]
    codes: np.ndarray  # [S, D] see `state_code`
    successor: np.ndarray  # [S, A]
    reward: np.ndarray  # [S, A]
    terminal: np.ndarray  # [S, A] whether the episode ends with this action
    success: np.ndarray  # [S, A] 1 or 0, or NaN
    observations: np.ndarray  # [S, variables]

    def __len__(self) -> int:
        return len(self.codes)

    def distance(self, targets: np.ndarray) -> float:
        """Returns the fewest steps from the start to a state in the mask, or infinity."""
        if not targets.any():
            return math.inf
        seen = np.zeros(len(self), bool)
        frontier = np.array([0])
        steps = 1
        while frontier.size and not targets[self.successor[frontier]].any():
            seen[frontier] = True
            reached = np.unique(self.successor[frontier][~self.terminal[frontier]])
            frontier = reached[~seen[reached]]
            steps = steps + 1
        return steps if frontier.size else math.inf

    def best_return(self, steps: int) -> float:
        """Returns the greatest undiscounted return of an episode of at most `steps` steps."""
        return self._value_iteration(steps, np.max)

    def worst_return(self, steps: int) -> float:
        """Returns the least undiscounted return of an episode of at most `steps` steps."""
        return self._value_iteration(steps, np.min)

    def _value_iteration(self, steps: int, pick: Callable[..., np.ndarray]) -> float:
        values = np.zeros(len(self))
        for _ in range(steps):
            updated = pick(self.reward + np.where(self.terminal, 0, values[self.successor]), axis=1)
            if np.array_equal(updated, values):
                break
            values = updated
        return float(values[0])


def state_code(state: State) -> jax.Array:
    """Returns a finite state as one vector of integers."""
    return jnp.concatenate([jnp.ravel(leaf).astype(jnp.int32) for leaf in jax.tree.leaves(state)])


def tabulate(domain: Domain) -> Transitions | None:
    """Searches breadth first. Returns None if the domain is random, continuous or too large."""
    with on_cpu():  # The table is then also the same, whichever device trains on it.
        return _breadth_first(domain)


def uses_randomness(domain: Domain) -> bool:
    """Whether the result of `reset` or of `step` depends on its key."""
    argument = DomainArgument.of(domain)
    start = jax.jit(_start)
    if _uses_key(start.trace(argument, _ANY_KEY)):
        return True
    state = jax.eval_shape(start, argument, _ANY_KEY)
    action = random_action(domain, np.random.default_rng(0))
    return _uses_key(jax.jit(_step).trace(argument, state, action, _ANY_KEY))


def _breadth_first(domain: Domain) -> Transitions | None:
    argument = DomainArgument.of(domain)
    start, expand, observe = map(_quick, (_start, _expand, _observe))
    layout = jax.eval_shape(start, argument, _ANY_KEY)
    if any(
        getattr(leaf.dtype, "kind", "key") not in tuple("iub") for leaf in jax.tree.leaves(layout)
    ):
        return None
    if _uses_key(start.trace(argument, _ANY_KEY)):
        return None
    first = jax.device_get(start(argument, _ANY_KEY))
    codes = [np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(first)]).astype(np.int32)]
    if _uses_key(expand.trace(argument, _decode(_chunk(codes), layout), _ANY_KEY)):
        return None

    index = {codes[0].tobytes(): 0}
    frontier = [0]
    queued = {0}
    rounds: list[tuple[list[int], *tuple[np.ndarray, ...]]] = []
    while frontier:
        if len(codes) > MAX_STATES or len(rounds) > _MAX_ROUNDS:
            return None
        batch, frontier = frontier[:_CHUNK], frontier[_CHUNK:]
        states = _decode(_chunk([codes[state] for state in batch]), layout)
        outputs = expand(argument, states, _ANY_KEY)
        after, reward, terminal, success = (np.asarray(output)[: len(batch)] for output in outputs)
        successors = []
        for code, ends in zip(after.reshape(terminal.size, -1), terminal.flat, strict=True):
            successor = index.setdefault(code.tobytes(), len(codes))
            if successor == len(codes):
                codes.append(code.copy())
            if not ends and successor not in queued:
                queued.add(successor)
                frontier.append(successor)
            successors.append(successor)
        rounds.append((batch, np.reshape(successors, terminal.shape), reward, terminal, success))

    # A state in which every episode ends keeps these defaults.
    shape = len(codes), len(domain.actions)
    arrays = [np.zeros(shape, np.uint32), np.zeros(shape, np.float32), np.ones(shape, bool)]
    arrays.append(np.zeros(shape, np.float32))
    for batch, *rows in rounds:
        for array, row in zip(arrays, rows, strict=True):
            array[batch] = row
    observations = [
        observe(argument, _decode(_chunk(codes[at : at + _CHUNK]), layout))
        for at in range(0, len(codes), _CHUNK)
    ]
    stacked = np.array(codes)
    observed = np.concatenate(jax.device_get(observations))[: len(codes)]
    return Transitions(_decode(stacked, layout), stacked, *(*arrays, observed))


def _chunk(codes: list[np.ndarray]) -> np.ndarray:
    """Repeats the codes up to a fixed length, so that one compilation serves every round."""
    return np.resize(codes, (_CHUNK, len(codes[0])))


def _decode(codes: np.ndarray, layout: State) -> State:
    leaves, structure = jax.tree.flatten(layout)
    columns = np.split(codes, np.cumsum([math.prod(leaf.shape) for leaf in leaves])[:-1], axis=1)
    return jax.tree.unflatten(
        structure,
        (
            column.reshape(len(codes), *leaf.shape).astype(leaf.dtype)
            for column, leaf in zip(columns, leaves, strict=True)
        ),
    )


def _uses_key(traced: jax.stages.Traced) -> bool:
    """Whether any output depends on the last argument."""
    jaxpr = traced.jaxpr.jaxpr
    return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1][-1]


@functools.cache
def _quick(function: Callable[..., State]) -> jax.stages.Wrapped:
    """Compiles a function without optimising, since the function runs only a few times."""
    return jax.jit(function, compiler_options=known_options(UNOPTIMISED))


def _start(argument: DomainArgument, words: jax.Array) -> State:
    return argument.domain.reset(random_key(words))


def _step(argument: DomainArgument, state: State, action: jax.Array, words: jax.Array) -> Tree:
    return transition(argument.domain, random_key(words), state, action)


def _expand(argument: DomainArgument, states: State, words: jax.Array) -> tuple[jax.Array, ...]:
    def step(state: State, action: jax.Array) -> tuple[jax.Array, ...]:
        after, *outcome = _step(argument, state, action, words)
        return state_code(after), *map(jnp.asarray, outcome, (jnp.float32, bool, jnp.float32))

    actions = jnp.arange(len(argument.domain.actions), dtype=jnp.int32)
    return jax.vmap(jax.vmap(step, (None, 0)), (0, None))(states, actions)


def _observe(argument: DomainArgument, states: State) -> jax.Array:
    return jax.vmap(argument.domain.observe)(states).astype(jnp.float32)
