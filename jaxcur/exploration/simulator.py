"""What an explorer needs of an environment: to go back to a state, and to play on from there.

The simulator for compiled domains is here. The one for Python environments needs Gymnasium, and is
in `python_simulator.py`.
"""

import abc
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.envs.dynamics import random_key
from jaxcur.envs.observations import typical_range
from jaxcur.learners.ppo.algorithm import Algorithm, Weights
from jaxcur.learners.ppo.objective import RULED_OUT
from jaxcur.learners.ppo.vector_env import Envs, StepResult, VectorEnv
from jaxcur.tasks.buffer import TaskValue
from jaxcur.xla.arrays import Tree, is_key, plain_leaves
from jaxcur.xla.hashing import mix

# A saved state, which only its own simulator can read. None stands for a state that is not saved.
State = Any
_HORIZON = 16
_HORIZON_IF_CONTINUOUS = 48  # A force needs many steps to move anything.
_FOLLOWS = 0.9  # The share of the policy's actions, in an environment that follows it.
# The chance that a random action repeats the last.
_REPEATS = 0.2
_REPEATS_IF_CONTINUOUS = 0.9


class SeededTask(NamedTuple):
    """A level: a task, and the seed of its reset."""

    task: TaskValue
    seed: int


class Path(NamedTuple):
    """The steps from a level's first state. The arrays are [steps, ...]."""

    level: SeededTask
    actions: np.ndarray
    keys: np.ndarray  # The random key of each compiled step.
    hashes: np.ndarray  # A hash of the state after each step.

    def without_loops(self) -> "Path":
        """Cuts out the steps between visits to states with equal hashes.

        Equal hashes need not be equal states, so the result has to be played again.
        """
        last = {state: step for step, state in enumerate(self.hashes[:-1].tolist())}
        kept = [0]
        while kept[-1] < len(self.actions) - 1:
            kept.append(last[int(self.hashes[kept[-1]])] + 1)
        return Path(self.level, self.actions[kept], self.keys[kept], self.hashes[kept])


class Start(NamedTuple):
    """A state from which one environment explores."""

    level: SeededTask
    state: State
    time: int
    path: Callable[[], Path]  # The way to a state that is not saved.


class EpisodeProgress(NamedTuple):
    """Episodes so far. The fields are NumPy or JAX arrays of one shape, or scalars."""

    total: Any  # The return.
    time: Any  # The steps taken.
    success: Any  # Above 0 if the task has reported success.
    terminal: Any
    ended: Any  # In a terminal state, or at the time limit.

    @property
    def may_win(self) -> Any:
        """Whether an episode has ended or has succeeded, so that it can be judged."""
        return self.ended | (self.success > 0)

    def at(self, index: Any) -> "EpisodeProgress":
        """Returns the episodes at a NumPy index."""
        return EpisodeProgress._make([field[index] for field in self])


class Steps(NamedTuple):
    """What a simulator did while it explored.

    The arrays are [steps, envs, ...]. They are JAX's inside compiled code, and otherwise NumPy's.
    """

    variables: Any  # With one more row, for the states before the first step.
    kept: Any  # False for a step that was taken back, or after the episode's end.
    actions: Any
    keys: Any
    hashes: Any
    progress: EpisodeProgress


class Replay(NamedTuple):
    """A path as it went when it was played from its level's reset."""

    inputs: np.ndarray  # [steps, inputs], the network's input before each step, without history.
    progress: EpisodeProgress  # At the end.


# Takes indices of steps and of environments in `Steps`, and returns the state after each such step.
Save = Callable[[np.ndarray, np.ndarray], Sequence[State]]
Bounds = tuple[np.ndarray, np.ndarray] | None  # The lowest and highest continuous actions.


class Simulator(abc.ABC):
    """Explores from saved states. Half of its environments follow the policy, and half do not.

    Attributes:
      levels: How many levels are explored at once.
      envs: How many environments explore each level.
      horizon: The steps that each environment takes in one `explore`.
      steps: All the steps that have been simulated, including replays.
      action: The dtype of one action, with its shape.
      way_back: How the simulator returns to a state, in words for the report.
    """

    levels: int
    envs: int
    way_back: str

    def __init__(self, algorithm: Algorithm, bounds: Bounds) -> None:
        self.steps = 0
        self._algorithm = algorithm
        self._bounds = bounds
        self.horizon = _HORIZON_IF_CONTINUOUS if algorithm.continuous else _HORIZON
        parts = algorithm.actions if algorithm.continuous else len(algorithm.choices)
        kind = np.float32 if algorithm.continuous else np.int32
        self.action = np.dtype((kind, (parts,) if parts else ()))

    @abc.abstractmethod
    def first_state(self, level: SeededTask) -> State:
        """Returns the saved state after the level's reset."""

    @abc.abstractmethod
    def explore(
        self, weights: Weights, starts: Sequence[Start], rng: np.random.Generator
    ) -> Iterator[tuple[Steps, Save]]:
        """Plays on from each start, and yields the steps in one part or several.

        A part's `Save` works only until the next part is asked for.
        """

    @abc.abstractmethod
    def replay(self, paths: Sequence[Path], *, anew: bool = False) -> list[Replay]:
        """Plays each path from its level's reset, until the path or the episode ends.

        With `anew`, the steps get other random numbers than those with which the path was found.
        """

    def cost(self, starts: Sequence[Start]) -> int:
        """Returns the most steps that `explore` can take."""
        replayed = sum(start.time for start in starts if start.state is None)
        return self.horizon * len(starts) + replayed

    def distrust(self) -> None:  # noqa: B027
        """Takes note that a path found from saved states went differently from the reset."""

    def to_array(self, states: Sequence[State]) -> np.ndarray:
        """Returns a row of bytes for each state. The row of an unsaved state is empty."""
        return np.empty((len(states), 0), np.uint8)

    def _draws(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns `follows` and `noise` for `choose`, each [steps, envs, ...]."""
        shape = self.horizon, self.levels * self.envs
        follows = (rng.random(shape) < _FOLLOWS) & (np.arange(shape[1]) % 2 == 0)
        is_new = rng.random(shape) > (_REPEATS_IF_CONTINUOUS if self._bounds else _REPEATS)
        sources = np.maximum.accumulate(is_new * np.arange(shape[0])[:, None])
        size = *shape, *self.action.shape
        random, policy_noise = 0.99999 * rng.random((2, *size))  # As in `Algorithm.noise`.
        if self._bounds:
            low, high = typical_range(self._bounds)
            random = low + random * (high - low)
            policy_noise = rng.standard_normal(size)
        noise = random[sources, np.arange(shape[1])]
        noise[follows] = policy_noise[follows]
        return follows, noise.astype(np.float32)


def choose(
    algorithm: Algorithm,
    weights: Weights,
    inputs: jax.Array,
    memory: jax.Array | None,
    follows: jax.Array,
    noise: jax.Array,
) -> tuple[jax.Array, jax.Array | None]:
    """Chooses each environment's action, by the policy or at random.

    Args:
      algorithm: The agent's algorithm.
      weights: The agent's weights.
      inputs: [envs, inputs], the network's inputs without any history.
      memory: [envs, size], or None if the agent has neither a memory nor a history.
      follows: [envs], whether the policy chooses.
      noise: [envs, ...], random numbers. For a continuous random action, the action itself.

    Returns:
      The actions and the next memory. The caller adds the clipped actions to any history.
    """
    firsts = jnp.zeros(len(inputs), bool)
    inputs, memory = algorithm.history.recall(inputs, memory, firsts, jnp)
    policy, _, memory = algorithm.forward(weights, inputs, memory, firsts)
    follows = jnp.expand_dims(follows, range(1, policy.outputs.ndim))
    if algorithm.continuous:
        return jnp.where(follows, policy.act(noise), noise), memory
    logits = jnp.where(follows | (policy.outputs == RULED_OUT), policy.outputs, 0)
    return policy._replace(outputs=logits).act(noise), memory


# One compiled call replays this many steps of this many paths.
_REPLAYED_STEPS = 32
_REPLAYED_PATHS = 8

_EnvsAndMemory = tuple[Envs, jax.Array | None]


class CompiledSimulator(Simulator):
    """Explores a compiled domain. A saved state is the bytes of an `Envs` and of the memory."""

    levels = 8
    envs = 8
    way_back = "saved states"

    def __init__(self, algorithm: Algorithm, env: VectorEnv, bounds: Bounds) -> None:
        super().__init__(algorithm, bounds)
        self._env = env

    def first_state(self, level: SeededTask) -> State:
        task = jax.tree.map(lambda x: np.asarray(x)[None], level.task)
        self._example_state = _start(
            self._algorithm, self._env, np.array([[0, level.seed]], np.uint32), task
        )
        return _packed(jax.device_get(plain_leaves(self._example_state)))[0]

    @functools.cached_property
    def _state_dtype(self) -> np.dtype:
        return np.dtype([("", x.dtype, x.shape[1:]) for x in plain_leaves(self._example_state)])

    def _unpacked(self, states: Sequence[State]) -> _EnvsAndMemory:
        """Turns saved states back into one batch."""
        records = np.frombuffer(b"".join(states), self._state_dtype)
        fields: Tree = (
            np.ascontiguousarray(records[name]) for name in self._state_dtype.names or ()
        )
        likes, structure = jax.tree.flatten(self._example_state)
        return jax.tree.unflatten(
            structure,
            [
                jax.random.wrap_key_data(x, impl=jax.random.key_impl(like)) if is_key(like) else x
                for x, like in zip(fields, likes, strict=True)
            ],
        )

    def explore(
        self, weights: Weights, starts: Sequence[Start], rng: np.random.Generator
    ) -> Iterator[tuple[Steps, Save]]:
        state = self._unpacked([start.state for start in starts])
        keys = rng.integers(2**32, size=(self.horizon, len(starts), 2), dtype=np.uint32)
        follows, noise = self._draws(rng)
        explored = _explore(self._algorithm, self._env, weights, state, (follows, noise, keys))
        taken, steps, after = jax.tree.map(np.asarray, explored)
        self.steps += int(taken)
        yield steps, lambda *index: _packed([leaf[index] for leaf in after])

    def replay(self, paths: Sequence[Path], *, anew: bool = False) -> list[Replay]:
        if anew:
            paths = [path._replace(keys=~path.keys) for path in paths]
        by_length = sorted(range(len(paths)), key=lambda index: len(paths[index].actions))
        replays: dict[int, Replay] = {}
        for first in range(0, len(by_length), _REPLAYED_PATHS):
            batch = by_length[first : first + _REPLAYED_PATHS]
            replays.update(zip(batch, self._replay([paths[index] for index in batch]), strict=True))
        return [replays[index] for index in range(len(paths))]

    def _replay(self, paths: Sequence[Path]) -> list[Replay]:
        """Replays one batch of paths, of which the last is the longest."""
        states = [self.first_state(path.level) for path in paths]
        envs, _ = self._unpacked((states * _REPLAYED_PATHS)[:_REPLAYED_PATHS])
        shape = (
            math.ceil(len(paths[-1].actions) / _REPLAYED_STEPS) * _REPLAYED_STEPS,
            _REPLAYED_PATHS,
        )
        actions = np.zeros(shape, self.action)
        keys = np.zeros((*shape, 2), np.uint32)
        lengths = np.zeros(_REPLAYED_PATHS, np.int32)
        parts = []
        for row, path in enumerate(paths):
            lengths[row] = count = len(path.actions)
            actions[:count, row] = path.actions
            keys[:count, row] = path.keys
        for first in range(0, len(actions), _REPLAYED_STEPS):
            times = slice(first, first + _REPLAYED_STEPS)
            envs, part = _replay(self._env, envs, actions[times], keys[times])
            parts.append(part)
        inputs, progress = jax.tree.map(lambda *x: np.concatenate(x), *parts)
        replays = []
        for row, count in enumerate(lengths[: len(paths)].tolist()):
            last = min([count - 1, *np.flatnonzero(progress.ended[:, row])[:1]])
            self.steps += int(last) + 1
            end = progress.at((last, row))
            replays.append(Replay(inputs[: last + 1, row].copy(), end))
        return replays

    def to_array(self, states: Sequence[State]) -> np.ndarray:
        return np.frombuffer(b"".join(states), np.uint8).reshape(len(states), -1)


def _packed(leaves: Sequence[np.ndarray]) -> list[State]:
    """Takes the leaves of a batch of states, and returns each state as bytes."""
    count = len(leaves[0])
    parts = [np.ascontiguousarray(x).reshape(count, -1).view(np.uint8) for x in leaves]
    return [row.tobytes() for row in np.hstack(parts)]


@functools.partial(jax.jit, static_argnums=0)
def _start(
    algorithm: Algorithm, env: VectorEnv, words: jax.Array, tasks: TaskValue
) -> _EnvsAndMemory:
    return env.start(random_key(words), tasks), algorithm.no_memory(len(words))


def _progress(envs: Envs, result: StepResult) -> EpisodeProgress:
    ended = result.terminal | result.truncated
    return EpisodeProgress(envs.total, envs.time, envs.success, result.terminal, ended)


def _hashes(envs: Envs, variables: jax.Array) -> jax.Array:
    """Hashes each state, without what differs between visits to it: keys and counts of steps."""
    total = jnp.zeros(len(variables), jnp.uint32)
    rng = np.random.default_rng(0)
    for leaf in jax.tree.leaves([envs.states, variables]):
        if is_key(leaf):
            continue
        if leaf.ndim == 1:
            leaf = jnp.where(leaf == envs.time, -0.5, leaf)
        values = leaf.reshape(len(leaf), -1).astype(jnp.float32)
        words = lax.bitcast_convert_type(values, jnp.uint32)
        words = (words ^ words >> 15) * (
            rng.integers(2**32, size=(1, words.shape[1]), dtype="u4") | 1
        )
        total += (words ^ words >> 13).sum(axis=1, dtype=jnp.uint32)
    return mix(total)


@functools.partial(jax.jit, static_argnums=0)
def _explore(
    algorithm: Algorithm,
    env: VectorEnv,
    weights: Weights,
    state: _EnvsAndMemory,
    draws: tuple[jax.Array, jax.Array, jax.Array],
) -> tuple[jax.Array, Steps, list[jax.Array]]:
    """Returns how many steps count, the steps, and the leaves of the state after each step."""
    envs, _ = state
    count = len(envs.time)
    first_variables = env.variables(envs)
    # A step that changes nothing is taken back. One environment in each level keeps such
    # steps, in case the task needs waiting.
    waits = np.arange(count) % CompiledSimulator.envs == 1

    def step(carry: Tree, draws: Tree) -> Tree:
        (envs, memory), inputs, hashes, live = carry
        follows, noise, keys = draws
        actions, next_memory = choose(algorithm, weights, inputs, memory, follows, noise)
        next_memory = algorithm.history.with_actions(next_memory, env.clipped(envs, actions), jnp)
        after, result = env.step(envs, random_key(keys), actions)
        variables = env.variables(after)
        progress = _progress(after, result)
        next_hashes = _hashes(after, variables)
        has_effect = (
            (next_hashes != hashes) | progress.ended | (result.rewards > 0) | (after.success > 0)
        )
        kept = live & (has_effect | waits)
        state = jax.tree.map(
            lambda a, b: jnp.where(jnp.expand_dims(kept, range(1, a.ndim)), a, b),
            (after, next_memory),
            (envs, memory),
        )
        steps = Steps(variables, kept, actions, keys, next_hashes, progress)
        carry = state, env.observe(after), next_hashes, live & ~progress.ended
        return carry, (live, steps, plain_leaves(state))

    carry = state, env.observe(envs), _hashes(envs, first_variables), jnp.ones(count, bool)
    live, steps, states = lax.scan(step, carry, draws)[1]
    variables = jnp.concatenate([first_variables[None], steps.variables])
    return live.sum(), steps._replace(variables=variables), states


@jax.jit
def _replay(
    env: VectorEnv, envs: Envs, actions: jax.Array, keys: jax.Array
) -> tuple[Envs, tuple[jax.Array, EpisodeProgress]]:
    """Returns the last state, with the inputs before each step and the progress after each."""

    def step(envs: Envs, move: tuple[jax.Array, jax.Array]) -> Tree:
        action, key = move
        after, result = env.step(envs, random_key(key), action)
        return after, (env.observe(envs), _progress(after, result))

    return lax.scan(step, envs, (actions, keys))
