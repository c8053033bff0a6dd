"""Explores a compiled domain, whose state is a value."""

import functools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.envs.dynamics import random_key
from jaxcur.exploration.simulator import (
    EpisodeProgress,
    Path,
    Replay,
    Save,
    SeededTask,
    Simulator,
    Start,
    State,
    Steps,
    choose,
)
from jaxcur.learners.ppo.algorithm import Algorithm, Weights
from jaxcur.learners.ppo.vector_env import Envs, StepResult, VectorEnv
from jaxcur.tasks.buffer import TaskValue
from jaxcur.xla.arrays import Tree, is_key, plain_leaves
from jaxcur.xla.hashing import mix

_REPLAYED = 32, 8  # The steps and the paths of one call.


class CompiledSimulator(Simulator):
    """A saved state is the bytes of an `Envs` and of the network's memory."""

    levels, envs, way_back = 8, 8, "saved states"

    def __init__(self, algorithm: Algorithm, env: VectorEnv, bounds: Tree) -> None:
        super().__init__(algorithm, bounds)
        self._env = env

    def first_state(self, level: SeededTask) -> State:
        task = jax.tree.map(lambda x: np.asarray(x)[None], level.task)
        self._like = _start(
            self._algorithm, self._env, np.array([[0, level.seed]], np.uint32), task
        )
        return _packed(jax.device_get(plain_leaves(self._like)))[0]

    @functools.cached_property
    def _record(self) -> np.dtype:
        return np.dtype([("", x.dtype, x.shape[1:]) for x in plain_leaves(self._like)])

    def _unpacked(self, states: Sequence[State]) -> Tree:
        records = np.frombuffer(b"".join(states), self._record)
        fields: Tree = (np.ascontiguousarray(records[name]) for name in self._record.names or ())
        likes, structure = jax.tree.flatten(self._like)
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
        given = self._algorithm, self._env, weights, state, (*self._draws(rng), keys)
        taken, steps, after = jax.tree.map(np.asarray, _explore(*given))
        self.steps += int(taken)
        yield steps, lambda *index: _packed([leaf[index] for leaf in after])

    def replay(self, paths: Sequence[Path], *, anew: bool = False) -> list[Replay]:
        paths = [path._replace(keys=~path.keys) for path in paths] if anew else paths
        order, size = sorted(range(len(paths)), key=lambda i: len(paths[i].actions)), _REPLAYED[1]
        replays = dict[int, Replay]()
        for first in range(0, len(order), size):
            some = order[first : first + size]
            replays.update(zip(some, self._replay([paths[i] for i in some]), strict=True))
        return [replays[index] for index in range(len(paths))]

    def _replay(self, paths: Sequence[Path]) -> list[Replay]:
        length, size = _REPLAYED
        states = [self.first_state(path.level) for path in paths]
        envs, _ = self._unpacked((states * size)[:size])
        shape = -(-len(paths[-1].actions) // length) * length, size
        actions, keys = np.zeros(shape, self.action), np.zeros((*shape, 2), np.uint32)
        lengths, parts = np.zeros(size, np.int32), []
        for row, path in enumerate(paths):
            lengths[row] = count = len(path.actions)
            actions[:count, row], keys[:count, row] = path.actions, path.keys
        for first in range(0, len(actions), length):
            moves = actions[first : first + length], keys[first : first + length]
            envs, part = _replay(self._env, envs, moves)
            parts.append(part)
        inputs, progress = jax.tree.map(lambda *x: np.concatenate(x), *parts)
        replays = []
        for row, count in enumerate(lengths[: len(paths)].tolist()):
            last = min([count - 1, *np.flatnonzero(progress.ended[:, row])[:1]])
            self.steps += int(last) + 1
            end = EpisodeProgress._make(field[last, row] for field in progress)
            replays.append(Replay(inputs[: last + 1, row].copy(), end))
        return replays

    def to_array(self, states: Sequence[State]) -> np.ndarray:
        return np.frombuffer(b"".join(states), np.uint8).reshape(len(states), -1)


def _packed(leaves: Sequence[np.ndarray]) -> list[State]:
    count = len(leaves[0])
    parts = [np.ascontiguousarray(x).reshape(count, -1).view(np.uint8) for x in leaves]
    return [row.tobytes() for row in np.hstack(parts)]


@functools.partial(jax.jit, static_argnums=0)
def _start(algorithm: Algorithm, env: VectorEnv, words: jax.Array, tasks: TaskValue) -> Tree:
    return env.start(random_key(words), tasks), algorithm.no_memory(len(words))


def _progress(envs: Envs, result: StepResult) -> EpisodeProgress:
    ended = result.terminal | result.truncated
    return EpisodeProgress(envs.total, envs.time, envs.success, result.terminal, ended)


def _hashes(envs: Envs, variables: jax.Array) -> jax.Array:
    """Leaves out what differs between two visits to one state: keys, and counts of the steps."""
    total, rng = jnp.zeros(len(variables), jnp.uint32), np.random.default_rng(0)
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
    algorithm: Algorithm, env: VectorEnv, weights: Weights, state: Tree, draws: Tree
) -> tuple[jax.Array, Steps, Tree]:
    """Returns the steps that count, all steps, and the leaves of the state after each."""
    envs, _ = state
    count, first = len(envs.time), env.variables(envs)
    # A step that changes nothing is taken back. A few keep it, in case waiting is needed.
    waits = np.arange(count) % CompiledSimulator.envs == 1

    def step(carry: Tree, draws: Tree) -> Tree:
        (envs, memory), inputs, hashes, live = carry
        actions, next_memory = choose(algorithm, weights, inputs, memory, *draws[:2])
        next_memory = algorithm.history.with_actions(next_memory, env.clipped(envs, actions), jnp)
        after, result = env.step(envs, random_key(draws[2]), actions)
        variables, progress = env.variables(after), _progress(after, result)
        new = _hashes(after, variables)
        has_effect = (new != hashes) | progress.ended | (result.rewards > 0) | (after.success > 0)
        kept = live & (has_effect | waits)
        state = jax.tree.map(
            lambda a, b: jnp.where(jnp.expand_dims(kept, range(1, a.ndim)), a, b),
            (after, next_memory),
            (envs, memory),
        )
        steps = Steps(variables, kept, actions, draws[2], new, progress)
        carry = state, env.observe(after), new, live & ~progress.ended
        return carry, (live, steps, plain_leaves(state))

    carry = state, env.observe(envs), _hashes(envs, first), jnp.ones(count, bool)
    live, steps, states = lax.scan(step, carry, draws)[1]
    variables = jnp.concatenate([first[None], steps.variables])
    return live.sum(), steps._replace(variables=variables), states


@jax.jit
def _replay(env: VectorEnv, envs: Envs, moves: Tree) -> Tree:
    def step(envs: Envs, move: Tree) -> Tree:
        after, result = env.step(envs, random_key(move[1]), move[0])
        return after, (env.observe(envs), _progress(after, result))

    return lax.scan(step, envs, moves)
