"""Acting for one rollout: a loop for CPUs, and one for GPUs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.envs.dynamics import random_key
from jaxcur.learners.inputs import PastSteps
from jaxcur.learners.ppo.objective import Distribution
from jaxcur.learners.ppo.vector_env import Envs, VectorEnv
from jaxcur.tasks.buffer import EPISODE_COLUMNS, Episodes, TaskBuffer, TaskValue
from jaxcur.xla.arrays import Tree
from jaxcur.xla.hashing import mix

UNROLLED_STEPS = 4  # On a GPU, each trip of a loop costs some launches of its own.
LOSSES = ("policy_loss", "value_loss", "entropy")
FAULTS = ("", "an observation is", "the weights", "a reward is")  # In the order of a step.
# From observations, the memory, `firsts` and tasks, to the policy, the values and the next memory.
Forward = Callable[[jax.Array, Tree, Tree, TaskValue], tuple[Distribution, jax.Array, Tree]]
_MOST_COMPARED = 512  # Past so many tasks, a binary search is faster.


class Draws(NamedTuple):
    """A rollout's random numbers. Fields [horizon, envs, ...]"""

    noise: Tree
    step_keys: Tree
    reset_keys: Tree
    tasks: TaskValue  # For an episode that begins after the step.


class Rollout(NamedTuple):
    """Fields [horizon, envs, ...]"""

    observations: Tree  # Each with any history.
    firsts: Tree  # For a recurrent network, whether each begins an episode.
    actions: Tree
    outputs: Tree
    values: Tree
    rewards: Tree
    ended: Tree
    cut_values: Tree  # As in `advantages`.
    episodes: Tree  # The fields of `Episodes` up to `terminated`, where one has ended.


class _Decision(NamedTuple):
    observations: Tree
    firsts: Tree
    outputs: Tree
    values: Tree


def collect(
    forward: Forward, history: PastSteps, env: VectorEnv, envs: Envs, memory: Tree, draws: Draws
) -> tuple[Envs, Tree, Rollout, jax.Array]:
    """Returns the environments and the memory after a rollout, it, and their values."""

    def value_of(envs: Envs, memory: Tree) -> jax.Array:
        observations, firsts = env.observe(envs), envs.time == 0
        observations, memory = history.recall(observations, memory, firsts, jnp)
        return forward(observations, memory, firsts, envs.task)[1]

    unpacked = functools.partial(_unpacked, envs.task)

    def act(carry: Tree, given: tuple[Draws, Tree]) -> Tree:
        (envs, memory), (draws, drawn) = carry, given
        packed, envs = envs.task, envs._replace(task=unpacked(envs.task))
        observations, firsts = env.observe(envs), None if memory is None else envs.time == 0
        observations, memory = history.recall(observations, memory, firsts, jnp)
        policy, values, memory = forward(observations, memory, firsts, envs.task)
        actions = policy.act(draws.noise)
        memory = history.with_actions(memory, env.clipped(envs, actions), jnp)
        envs, (rewards, terminal, cut) = env.step(envs, draws.step_keys, actions)
        # A time limit is no terminal state, so the state that it cuts off has a value.
        cut_values = lax.cond(
            cut.any(),
            lambda: jnp.where(cut, value_of(envs, memory), 0),
            lambda: jnp.zeros_like(values),
        )
        ended = terminal | cut
        episodes = packed, envs.total, envs.time, envs.success, terminal
        seen = observations, firsts, actions, policy.outputs, values, rewards, ended
        after = env.auto_reset(envs, ended, draws.reset_keys, unpacked(drawn))
        following: Tree = jnp.where(ended[:, None], drawn, packed)
        return (after._replace(task=following), memory), Rollout(*seen, cut_values, episodes)

    first = envs._replace(task=_packed(envs.task)), memory
    (envs, memory), rollout = lax.scan(act, first, (draws, _packed(draws.tasks)))
    envs, (played, *outcomes) = envs._replace(task=unpacked(envs.task)), rollout.episodes
    rollout = rollout._replace(episodes=(unpacked(played), *outcomes))
    return envs, memory, rollout, value_of(envs, memory)


def _packed(tasks: TaskValue) -> Tree:
    """Returns [..., words]. A loop pays for each array that it carries, and a space has many."""
    words = (
        x.view(jnp.int32) if x.dtype == jnp.float32 else x.astype(jnp.int32)
        for x in jax.tree.leaves(tasks)
    )
    return jnp.concatenate([x.reshape(*tasks.index.shape, -1) for x in words], axis=-1)


def _unpacked(like: TaskValue, words: Tree) -> TaskValue:
    """`like` has the fields [envs, ...]."""
    fields, structure = jax.tree.flatten(like)
    parts = lax.split(words, [math.prod(x.shape[1:]) for x in fields], words.ndim - 1)
    restored = (
        (part.view(x.dtype) if x.dtype == jnp.float32 else part.astype(x.dtype)).reshape(
            words.shape[:-1] + x.shape[1:]
        )
        for part, x in zip(parts, fields, strict=True)
    )
    return jax.tree.unflatten(structure, restored)


def collect_in_few_kernels(
    forward: Forward, history: PastSteps, env: VectorEnv, envs: Envs, memory: Tree, draws: Draws
) -> tuple[Envs, Tree, Rollout, jax.Array]:
    """Like `collect`, for a GPU, where a launch costs more than its arithmetic.

    Under `vmap` the value of a state that is cut off is computed at every step anyway. Here
    it shares one pass through the network with the next state.
    """

    def decide(envs: Envs, memory: Tree) -> tuple[_Decision, Tree, Tree]:
        observations, firsts = env.observe(envs), None if memory is None else envs.time == 0
        observations, memory = history.recall(observations, memory, firsts, jnp)
        policy, values, memory = forward(observations, memory, firsts, envs.task)
        return _Decision(observations, firsts, policy.outputs, values), memory, policy.log_std

    first, next_memory, log_std = decide(envs, memory)

    def act(carry: Tree, draws: Draws) -> Tree:
        envs, outputs, _, memory = carry
        actions = Distribution(outputs, log_std).act(draws.noise)
        memory = history.with_actions(memory, env.clipped(envs, actions), jnp)
        envs, (rewards, terminal, cut) = env.step(envs, draws.step_keys, actions)
        episodes = envs.task, envs.total, envs.time, envs.success, terminal
        after = env.auto_reset(envs, terminal | cut, draws.reset_keys, draws.tasks)
        both = decide(*jax.tree.map(_joined, (envs, memory), (after, memory)))[:2]
        cut_values = jnp.where(cut, both[0].values[: len(cut)], 0)
        following, next_memory = jax.tree.map(lambda x: x[len(cut) :], both)
        outcome = rewards, terminal | cut, cut_values, episodes
        return (after, following.outputs, memory, next_memory), (following, actions, outcome)

    (envs, _, memory, _), (following, actions, outcome) = lax.scan(
        act, (envs, first.outputs, memory, next_memory), draws, unroll=UNROLLED_STEPS
    )
    taken = jax.tree.map(lambda x, rest: _joined(x[None], rest[:-1]), first, following)
    rollout = Rollout._make([*taken[:2], actions, *taken[2:], *outcome])
    return envs, memory, rollout, following.values[-1]


def _joined(*parts: jax.Array) -> jax.Array:
    return jnp.concatenate(parts)


class EpisodeLog(NamedTuple):
    tasks: TaskValue  # Fields [capacity, ...]
    rows: jax.Array  # [capacity, columns] the other fields of `Episodes`
    size: jax.Array  # [] the rows in use
    losses: jax.Array  # The means of `LOSSES` in the last update.
    fault: jax.Array  # [] the first thing that was not finite, as an index into `FAULTS`

    @classmethod
    def empty(cls, capacity: int, like: TaskValue) -> "EpisodeLog":
        tasks = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape[1:]), x.dtype), like)
        rows = jnp.zeros((capacity, EPISODE_COLUMNS - 1), jnp.float32)
        return cls(tasks, rows, jnp.int32(0), jnp.zeros(len(LOSSES), jnp.float32), jnp.int32(0))

    def extended(self, tasks: TaskValue, rows: jax.Array, ended: jax.Array) -> "EpisodeLog":
        """Appends those at which `ended` is true."""
        # On a CPU a sort is cheaper than a scatter. The other rows land past `size`.
        order = jnp.argsort(~ended, stable=True)

        def appended(old: jax.Array, new: jax.Array) -> jax.Array:
            return lax.dynamic_update_slice_in_dim(old, new[order], self.size, axis=0)

        tasks, rows = jax.tree.map(appended, self[:2], (tasks, rows))
        return self._replace(tasks=tasks, rows=rows, size=self.size + ended.sum(dtype=jnp.int32))


def logged_episodes(logs: Sequence[EpisodeLog]) -> Episodes:
    def joined(*fields: jax.Array) -> np.ndarray:
        pairs = zip(fields, logs, strict=True)
        return np.concatenate([np.asarray(field)[: int(log.size)] for field, log in pairs])

    if not logs:
        return Episodes.from_rows([])
    tasks, rows = jax.tree.map(joined, *(log[:2] for log in logs))
    return Episodes.from_rows([np.column_stack([tasks.index, rows])])._replace(tasks=tasks)


def first_fault(rollout: Rollout) -> jax.Array:
    """Each kind of fault soon causes the others, so only the first one tells the cause."""
    parts = rollout.observations, rollout.outputs, rollout.rewards
    bad = jnp.stack([~jnp.isfinite(x).reshape(len(x), -1).all(axis=1) for x in parts], axis=1)
    return jnp.where(bad.any(), 1 + bad.argmax() % len(parts), 0).astype(jnp.int32)


def drawn_tasks(key: jax.Array, buffer: TaskBuffer, *shape: int) -> TaskValue:
    slots = _drawn_slots(key, jnp.asarray(buffer.probs, jnp.float32), *shape)
    return jax.tree.map(
        lambda x: jnp.asarray(x).at[slots].get(mode="promise_in_bounds"), buffer.tasks
    )


def _drawn_slots(key: jax.Array, probs: jax.Array, *shape: int) -> jax.Array:
    if len(probs) > _MOST_COMPARED:
        totals = jnp.cumsum(probs)
        return jnp.searchsorted(totals[:-1], uniform(key, *shape) * totals[-1], "right").astype(
            jnp.int32
        )
    edges = lax.expand_dims(jnp.cumsum(probs)[:-1], range(len(shape)))
    return (edges <= uniform(key, *shape)[..., None]).sum(axis=-1, dtype=jnp.int32)


def key_for(seed: jax.Array, purpose: int) -> jax.Array:
    return jax.random.fold_in(random_key(seed), purpose)


def evaluation_keys(seed: jax.Array, episodes: int) -> jax.Array:
    """For the episodes' resets."""
    return jax.random.split(key_for(seed, 0), episodes)


def _words(key: jax.Array, *shape: int) -> jax.Array:
    """Hashes a counter, which on a CPU costs far less than JAX's generator."""
    first, second = jax.random.key_data(key)
    return mix(first + mix(second ^ jnp.arange(math.prod(shape), dtype=jnp.uint32))).reshape(shape)


def uniform(key: jax.Array, *shape: int) -> jax.Array:
    return (_words(key, *shape) >> 8).astype(jnp.float32) / 2**24


def many_keys(key: jax.Array, *shape: int) -> jax.Array:
    return random_key(_words(key, *shape, 2))


def shuffled(count: int, key: jax.Array) -> jax.Array:
    """Returns a random order of `count` things without a sort, by a Feistel network on a grid."""
    rows = max(size for size in range(1, math.isqrt(count) + 1) if count % size == 0)
    columns = count // rows
    row, column = jnp.divmod(jnp.arange(count, dtype=jnp.uint32), jnp.uint32(columns))
    for first, second in _words(key, 3, 2):
        row = (row + mix(column ^ first) % rows) % rows
        column = (column + mix(row ^ second) % columns) % columns
    return row * columns + column
