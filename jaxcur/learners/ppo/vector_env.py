"""A stage's tasks as a vector of environments, each of which holds its task's index."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.envs import traits
from jaxcur.envs.gymnasium.python_callback import EnvPool, PythonCallback
from jaxcur.envs.protocol import State
from jaxcur.envs.stacking import Stack, compiled_forms, groups_by_shape
from jaxcur.envs.task import Task
from jaxcur.learners.features import Features, OneHot
from jaxcur.xla.arrays import Array, Tree
from jaxcur.xla.indexing import get


class Envs(NamedTuple):
    """Fields [envs, ...]"""

    states: tuple[State, ...]  # One for each group of tasks. Only that of `task` is in use.
    task: jax.Array
    time: jax.Array
    total: Tree = None  # The episode's return so far. Agents in older stores lack it.
    level: Tree = None  # Where a teacher chooses them.


class StepResult(NamedTuple):
    """Fields [envs]"""

    rewards: jax.Array
    terminal: jax.Array
    truncated: jax.Array  # Cut off by the time limit or the domain, and not terminal.
    success: jax.Array  # As in `Episodes`, where the episode has ended.


class _Group(NamedTuple):
    """Tasks of one shape. Each field has a row for each."""

    domains: Stack
    features: Stack
    bounds: Stack


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class VectorEnv:
    """Tasks of different shapes form groups, and under `vmap` every group is stepped."""

    groups: list[_Group]
    places: Array  # [tasks, 2] each task's group, and its row there
    limits: Array  # [tasks]
    # Whether a one-hot observation is given as the indices of its ones.
    sparse: bool = dataclasses.field(metadata={"static": True})
    python_callback: bool = dataclasses.field(metadata={"static": True})
    # If above 0, what is drawn for an episode is its task times this, plus its level.
    levels: int = dataclasses.field(default=0, metadata={"static": True})

    @classmethod
    def of(
        cls, tasks: Sequence[Task], features: list[Features], *, sparse: bool, evaluation: bool
    ) -> "VectorEnv":
        bounds = [task.traits.action_bounds for task in tasks]
        parts = list(
            zip(compiled_forms(tasks, evaluation=evaluation), features, bounds, strict=True)
        )
        places, groups = np.zeros((len(tasks), 2), np.int32), list[_Group]()
        for members in groups_by_shape(parts):
            places[members] = [(len(groups), row) for row in range(len(members))]
            columns = zip(*(parts[member] for member in members), strict=True)
            groups.append(_Group._make(map(Stack.of, columns)))
        return cls(
            groups=groups,
            places=places,
            limits=np.array([task.max_steps for task in tasks], np.int32),
            sparse=sparse and isinstance(features[0], OneHot),
            python_callback=any(task.traits.python_callback for task in tasks),
        )

    @property
    def pools(self) -> Sequence[EnvPool]:
        """Each task's, if all are Python environments of one shape."""
        domain = self.groups[0].domains.arrays.domain
        return domain.pools if isinstance(domain, PythonCallback) and not self.groups[1:] else ()

    def start(self, keys: jax.Array, tasks: jax.Array) -> Envs:
        return self._each(self._reset, keys, tasks)

    def _reset(self, key: jax.Array, task: jax.Array) -> Envs:
        task, level = (task // self.levels, task % self.levels) if self.levels else (task, None)
        domains = [group.domains.at(self._row(task)).domain for group in self.groups]
        states = tuple(
            domain.reset(key) if level is None else domain.level(level.astype(jnp.uint32))
            for domain in domains
        )
        return Envs(
            jax.tree.map(_strongly_typed, states), task, jnp.int32(0), jnp.float32(0), level
        )

    def drawn(self, envs: Envs) -> jax.Array:
        """Returns what was drawn for the episodes under way."""
        return envs.task * self.levels + envs.level if self.levels else envs.task

    def auto_reset(self, envs: Envs, ended: jax.Array, keys: jax.Array, tasks: jax.Array) -> Envs:
        """Starts a new episode, in the task given, wherever one has ended."""

        def one(env: Envs, ended: jax.Array, key: jax.Array, task: jax.Array) -> Envs:
            return lax.cond(ended, lambda: self._reset(key, task), lambda: env)

        return self._each(one, envs, ended, keys, tasks)

    def step(self, envs: Envs, keys: jax.Array, actions: jax.Array) -> tuple[Envs, StepResult]:
        def one(index: int, env: Envs, key: jax.Array, action: jax.Array) -> Tree:
            group, row, before = self.groups[index], self._row(env.task), env.states[index]
            domain, bounds = group.domains.at(row).domain, group.bounds.at(row)
            action = action if bounds is None else jnp.clip(action, *bounds)
            after, reward, terminal = domain.step(key, before, action)
            after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, before)
            reward, terminal = jnp.asarray(reward, jnp.float32), jnp.asarray(terminal, bool)
            states = (*env.states[:index], after, *env.states[index + 1 :])
            return env._replace(
                states=states, time=env.time + 1, total=env.total + reward
            ), StepResult(
                rewards=reward,
                terminal=terminal,
                truncated=jnp.asarray(traits.truncated(domain, after)),
                success=jnp.asarray(traits.success(domain, after, reward, terminal), jnp.float32),
            )

        envs, result = self._each(self._in_its_group(one), envs, keys, actions)
        out_of_time = envs.time >= self.limits[envs.task]
        return envs, result._replace(truncated=~result.terminal & (result.truncated | out_of_time))

    def observe(self, envs: Envs) -> jax.Array:
        def one(index: int, env: Envs) -> jax.Array:
            group, row = self.groups[index], self._row(env.task)
            seen = jnp.asarray(group.domains.at(row).domain.observe(env.states[index]), jnp.float32)
            features = group.features.at(row)
            if self.sparse and isinstance(features, OneHot):
                return features.active(seen, jnp)
            return features.dense(seen, jnp)

        return jax.vmap(self._in_its_group(one))(envs)

    def _row(self, task: jax.Array) -> jax.Array:
        return get(self.places, task, 1) if self.groups[1:] else task

    def _in_its_group(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        branches = [functools.partial(function, index) for index in range(len(self.groups))]
        if not branches[1:]:
            return branches[0]
        return lambda env, *rest: lax.switch(get(self.places, env.task, 0), branches, env, *rest)

    def _each(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        """Under `vmap` both branches of a condition run, which Python code cannot afford."""
        if self.python_callback:
            return lax.map(lambda each: function(*each), arguments)
        return jax.vmap(function)(*arguments)


def _strongly_typed(leaf: Tree) -> jax.Array:
    """A loop's state must not have weak types."""
    return jnp.asarray(leaf, jnp.asarray(leaf).dtype)
