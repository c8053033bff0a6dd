"""Gathers experience in compiled code: a rollout, its random numbers, and its log of episodes.

There are two loops, which take the same steps. A `Strategy` picks the loop that suits the device.
"""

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
from jaxcur.xla.arrays import Array, Tree
from jaxcur.xla.hashing import mix
from jaxcur.xla.indexing import repeat

UNROLLED_STEPS = 4  # On a GPU, each trip of a loop costs some launches of its own.
_STEPS_BETWEEN_CHECKS = 32  # Under `vmap`, between tests of whether an evaluation is over.
LOSSES = ("policy_loss", "value_loss", "entropy")
# What may be NaN or infinite, in the order of a step. The first entry stands for no fault.
FAULTS = ("", "an observation is", "the weights", "a reward is")
# `Algorithm.forward` with its weights bound.
Forward = Callable[[jax.Array, Tree, Tree, TaskValue], tuple[Distribution, jax.Array, Tree]]
_MOST_COMPARED = 512  # Past so many tasks, a binary search is faster.


class Draws(NamedTuple):
    """A rollout's random numbers. Fields [horizon, envs, ...]"""

    noise: jax.Array  # For `Distribution.act`.
    step_keys: jax.Array
    reset_keys: jax.Array
    tasks: TaskValue  # For an episode that begins after the step.


class EpisodeEnds(NamedTuple):
    """The episode that each step belongs to, as far as it has come. Fields [horizon, envs, ...]

    These are the first fields of `Episodes`, and are valid only at a step that ends its episode.
    """

    tasks: Tree  # A `TaskValue`, which `collect` carries packed into one array.
    returns: Array
    lengths: Array
    successes: Array
    terminated: Array


class Rollout(NamedTuple):
    """The experience that one update learns from. Fields [horizon, envs, ...]"""

    observations: Tree  # Each with any history.
    firsts: Tree  # Whether each observation begins an episode. None for an agent without memory.
    actions: Tree
    outputs: Tree  # The policy's logits or means.
    values: Tree
    rewards: Tree
    ended: Tree  # Whether the step ended its episode, in a terminal state or at the time limit.
    cut_values: Tree  # The value of the state in which a time limit ended the episode, and else 0.
    episodes: EpisodeEnds


class _Decision(NamedTuple):
    """What the network was given in a state, and what it answered. Fields [envs, ...]"""

    observations: Tree
    firsts: Tree
    outputs: Tree
    values: Tree


def collect(
    forward: Forward, history: PastSteps, env: VectorEnv, envs: Envs, memory: Tree, draws: Draws
) -> tuple[Envs, Tree, Rollout, jax.Array]:
    """Plays one rollout. An environment whose episode ends starts another at once.

    Args:
      forward: The agent's network.
      history: How the agent's last steps are kept, if they are.
      env: The tasks' environment.
      envs: The episodes under way.
      memory: The agent's memory in each environment, or None.
      draws: The random numbers, whose first axis sets the number of steps.

    Returns:
      The environments and the memory after the rollout, the rollout, and the [envs] values of the
      states after it.
    """

    def value_of(envs: Envs, memory: Tree) -> jax.Array:
        observations = env.observe(envs)
        firsts = envs.time == 0
        observations, memory = history.recall(observations, memory, firsts, jnp)
        return forward(observations, memory, firsts, envs.task)[1]

    unpacked = functools.partial(_unpacked, envs.task)

    def act(carry: Tree, step: tuple[Draws, jax.Array]) -> Tree:
        envs, memory = carry
        draws, packed_next_tasks = step
        packed_tasks = envs.task
        envs = envs._replace(task=unpacked(packed_tasks))
        observations = env.observe(envs)
        firsts = None if memory is None else envs.time == 0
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
        experience = Rollout(
            observations=observations,
            firsts=firsts,
            actions=actions,
            outputs=policy.outputs,
            values=values,
            rewards=rewards,
            ended=ended,
            cut_values=cut_values,
            episodes=EpisodeEnds(packed_tasks, envs.total, envs.time, envs.success, terminal),
        )
        envs = env.auto_reset(envs, ended, draws.reset_keys, unpacked(packed_next_tasks))
        following: Tree = jnp.where(ended[:, None], packed_next_tasks, packed_tasks)
        return (envs._replace(task=following), memory), experience

    first = envs._replace(task=_packed(envs.task)), memory
    (envs, memory), rollout = lax.scan(act, first, (draws, _packed(draws.tasks)))
    envs = envs._replace(task=unpacked(envs.task))
    episodes = rollout.episodes._replace(tasks=unpacked(rollout.episodes.tasks))
    return envs, memory, rollout._replace(episodes=episodes), value_of(envs, memory)


def _packed(tasks: TaskValue) -> Tree:
    """Packs tasks into one int32 [..., words], since a loop pays for each array that it carries."""
    words = (
        x.view(jnp.int32) if x.dtype == jnp.float32 else x.astype(jnp.int32)
        for x in jax.tree.leaves(tasks)
    )
    return jnp.concatenate([x.reshape(*tasks.index.shape, -1) for x in words], axis=-1)


def _unpacked(like: TaskValue, words: Tree) -> TaskValue:
    """Undoes `_packed`. `like` gives the fields' types and shapes, which are [envs, ...]."""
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
    """Like `collect`, for a GPU, where a kernel's launch costs more than its arithmetic.

    Under `vmap` the value of a state that is cut off is computed at every step anyway. Here that
    state shares one pass through the network with the next state.
    """

    def decide(envs: Envs, memory: Tree) -> tuple[_Decision, Tree, Tree]:
        observations = env.observe(envs)
        firsts = None if memory is None else envs.time == 0
        observations, memory = history.recall(observations, memory, firsts, jnp)
        policy, values, memory = forward(observations, memory, firsts, envs.task)
        return _Decision(observations, firsts, policy.outputs, values), memory, policy.log_std

    first, next_memory, log_std = decide(envs, memory)

    def act(carry: Tree, draws: Draws) -> Tree:
        envs, outputs, _, memory = carry
        actions = Distribution(outputs, log_std).act(draws.noise)
        memory = history.with_actions(memory, env.clipped(envs, actions), jnp)
        envs, (rewards, terminal, cut) = env.step(envs, draws.step_keys, actions)
        episodes = EpisodeEnds(envs.task, envs.total, envs.time, envs.success, terminal)
        after = env.auto_reset(envs, terminal | cut, draws.reset_keys, draws.tasks)
        # The first half of this batch is before any reset, and the second half is after it.
        both = decide(*jax.tree.map(_joined, (envs, memory), (after, memory)))[:2]
        cut_values = jnp.where(cut, both[0].values[: len(cut)], 0)
        following, next_memory = jax.tree.map(lambda x: x[len(cut) :], both)
        outcome = rewards, terminal | cut, cut_values, episodes
        return (after, following.outputs, memory, next_memory), (following, actions, outcome)

    (envs, _, memory, _), (following, actions, outcome) = lax.scan(
        act, (envs, first.outputs, memory, next_memory), draws, unroll=UNROLLED_STEPS
    )
    decisions = jax.tree.map(lambda x, rest: _joined(x[None], rest[:-1]), first, following)
    rewards, ended, cut_values, episodes = outcome
    rollout = Rollout(
        observations=decisions.observations,
        firsts=decisions.firsts,
        actions=actions,
        outputs=decisions.outputs,
        values=decisions.values,
        rewards=rewards,
        ended=ended,
        cut_values=cut_values,
        episodes=episodes,
    )
    return envs, memory, rollout, following.values[-1]


def _joined(*parts: jax.Array) -> jax.Array:
    return jnp.concatenate(parts)


def _while_in_bursts(
    goes_on: Callable[[Tree], jax.Array], step: Callable[[Tree], Tree], first: Tree
) -> Tree:
    """Like `lax.while_loop`, but tests seldom, since a GPU's host has to wait for each test."""
    burst = functools.partial(repeat, _STEPS_BETWEEN_CHECKS, lambda _, carry: step(carry))
    return lax.while_loop(goes_on, burst, first)


class Strategy(NamedTuple):
    """How PPO's loops are arranged for a device. The two strategies may round differently.

    Attributes:
      vmapped: Whether agents run side by side under `vmap`.
      collect: The loop of a rollout.
      play_out: The loop of an evaluation, with the arguments of `lax.while_loop`. It may take
        some steps after the last episode has ended.
      unrolled_sums: How many steps of the advantages' sum are taken in one trip of its loop.
      sums_rows: Whether the built-in network adds up rows in place of multiplying one-hot inputs.
    """

    vmapped: bool
    collect: Callable[..., tuple[Envs, Tree, Rollout, jax.Array]]
    play_out: Callable[..., Tree]
    unrolled_sums: int
    sums_rows: bool


ONE_AFTER_ANOTHER = Strategy(
    vmapped=False, collect=collect, play_out=lax.while_loop, unrolled_sums=1, sums_rows=True
)
SIDE_BY_SIDE = Strategy(
    vmapped=True,
    collect=collect_in_few_kernels,
    play_out=_while_in_bursts,
    unrolled_sums=64,
    sums_rows=False,
)


class EpisodeLog(NamedTuple):
    """The episodes that ended during one compiled call, in arrays of a fixed size."""

    tasks: TaskValue  # Fields [capacity, ...]
    rows: jax.Array  # [capacity, columns] the other fields of `Episodes`
    size: jax.Array  # [] the rows in use
    losses: jax.Array  # The means of `LOSSES` in the last update.
    fault: jax.Array  # [] the first thing that was not finite, as an index into `FAULTS`

    @classmethod
    def empty(cls, capacity: int, like: TaskValue) -> "EpisodeLog":
        """Returns a log with room for `capacity` episodes, whose tasks are shaped as `like`."""
        tasks = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape[1:]), x.dtype), like)
        rows = jnp.zeros((capacity, EPISODE_COLUMNS - 1), jnp.float32)
        return cls(tasks, rows, jnp.int32(0), jnp.zeros(len(LOSSES), jnp.float32), jnp.int32(0))

    def extended(self, tasks: TaskValue, rows: jax.Array, ended: jax.Array) -> "EpisodeLog":
        """Appends the tasks and the rows at which `ended` is true."""
        # On a CPU a sort is cheaper than a scatter. The other rows land past `size`.
        order = jnp.argsort(~ended, stable=True)

        def appended(old: jax.Array, new: jax.Array) -> jax.Array:
            return lax.dynamic_update_slice_in_dim(old, new[order], self.size, axis=0)

        tasks, rows = jax.tree.map(appended, (self.tasks, self.rows), (tasks, rows))
        return self._replace(tasks=tasks, rows=rows, size=self.size + ended.sum(dtype=jnp.int32))


def logged_episodes(logs: Sequence[EpisodeLog]) -> Episodes:
    """Joins one agent's logs, in order, on the host."""

    def joined(*fields: jax.Array) -> np.ndarray:
        pairs = zip(fields, logs, strict=True)
        return np.concatenate([np.asarray(field)[: int(log.size)] for field, log in pairs])

    if not logs:
        return Episodes.from_rows([])
    tasks, rows = jax.tree.map(joined, *((log.tasks, log.rows) for log in logs))
    return Episodes.from_rows([np.column_stack([tasks.index, rows])])._replace(tasks=tasks)


def first_fault(rollout: Rollout) -> jax.Array:
    """Returns the index into `FAULTS` of the first thing in a rollout that is not finite, or 0.

    Each kind of fault soon causes the others, so only the first tells the cause.
    """
    parts = rollout.observations, rollout.outputs, rollout.rewards
    bad = jnp.stack([~jnp.isfinite(x).reshape(len(x), -1).all(axis=1) for x in parts], axis=1)
    return jnp.where(bad.any(), 1 + bad.argmax() % len(parts), 0).astype(jnp.int32)


def drawn_tasks(key: jax.Array, buffer: TaskBuffer, *shape: int) -> TaskValue:
    """Draws `shape` tasks from a buffer, independently and by its probabilities."""
    slots = _drawn_slots(key, jnp.asarray(buffer.probs, jnp.float32), *shape)
    return jax.tree.map(
        lambda x: jnp.asarray(x).at[slots].get(mode="promise_in_bounds"), buffer.tasks
    )


def _drawn_slots(key: jax.Array, probs: jax.Array, *shape: int) -> jax.Array:
    """Draws `shape` indices into `probs`."""
    if len(probs) > _MOST_COMPARED:
        totals = jnp.cumsum(probs)
        slots = jnp.searchsorted(totals[:-1], uniform(key, *shape) * totals[-1], "right")
        return slots.astype(jnp.int32)
    edges = lax.expand_dims(jnp.cumsum(probs)[:-1], range(len(shape)))
    return (edges <= uniform(key, *shape)[..., None]).sum(axis=-1, dtype=jnp.int32)


def key_for(seed: jax.Array, purpose: int) -> jax.Array:
    """Returns a seed's random key for one of its uses, each of which has a number."""
    return jax.random.fold_in(random_key(seed), purpose)


def evaluation_keys(seed: jax.Array, episodes: int) -> jax.Array:
    """Returns the keys with which an evaluation's episodes are reset."""
    return jax.random.split(key_for(seed, 0), episodes)


def _words(key: jax.Array, *shape: int) -> jax.Array:
    """Returns random uint32s by hashing a counter, which on a CPU is far cheaper than JAX's way."""
    first, second = jax.random.key_data(key)
    return mix(first + mix(second ^ jnp.arange(math.prod(shape), dtype=jnp.uint32))).reshape(shape)


def uniform(key: jax.Array, *shape: int) -> jax.Array:
    """Returns float32s from 0 up to 1, which is never reached."""
    return (_words(key, *shape) >> 8).astype(jnp.float32) / 2**24


def many_keys(key: jax.Array, *shape: int) -> jax.Array:
    """Like `jax.random.split`, but cheaper on a CPU."""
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
