"""Acting for one rollout: a loop for CPUs, and one for GPUs."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcur.learners.history import PastSteps
from jaxcur.learners.ppo.objective import Distribution
from jaxcur.learners.ppo.vector_env import Envs, VectorEnv
from jaxcur.tasks.buffer import TaskValue
from jaxcur.xla.arrays import Tree

UNROLLED_STEPS = 4  # On a GPU, each trip of a loop costs some launches of its own.
# From observations, the memory, `firsts` and tasks, to the policy, the values and the next memory.
Forward = Callable[[jax.Array, Tree, Tree, TaskValue], tuple[Distribution, jax.Array, Tree]]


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
