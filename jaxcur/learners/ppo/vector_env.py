"""A vector of compiled environments, each of which is reset with its next task as a value."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.envs import dynamics
from jaxcur.envs.protocol import State
from jaxcur.envs.stacking import Stack, compiled_forms, groups_by_shape
from jaxcur.envs.task import Task
from jaxcur.learners.inputs import Features, OneHot
from jaxcur.tasks.buffer import TaskValue
from jaxcur.xla.arrays import Array, Tree
from jaxcur.xla.indexing import get


class Envs(NamedTuple):
    """The episodes under way in a vector of environments. Fields [envs, ...]"""

    states: tuple[State, ...]  # One for each group of tasks. Only `task`'s group is in use.
    task: TaskValue
    time: jax.Array  # The episode's steps so far.
    total: jax.Array  # The episode's return so far.
    success: jax.Array  # Whether the episode has met its goal so far, or NaN if it has no goal.


class StepResult(NamedTuple):
    """What one step gave in each environment. Fields [envs]"""

    rewards: jax.Array
    terminal: jax.Array
    truncated: jax.Array  # Cut off by the time limit or the domain, and not terminal.


class _Group(NamedTuple):
    """Tasks of one shape. Each field has a row for each task."""

    domains: Stack
    features: Stack
    bounds: Stack


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class VectorEnv:
    """Resets and steps many environments at once, each in any one of a stage's tasks.

    It holds the tasks, and `Envs` holds what changes. Tasks whose arrays have one shape are stacked
    into a group. Under `vmap` every group is stepped in every environment.
    """

    groups: list[_Group]
    places: Array  # [tasks, 2] each task's group, and its row there
    limits: Array  # [tasks] each task's time limit
    # Whether a one-hot observation is given as the indices of its ones.
    sparse: bool = dataclasses.field(metadata={"static": True})
    # Whether the domains call back into Python.
    python_callback: bool = dataclasses.field(metadata={"static": True})
    # Whether an observation ends with a mask of the actions.
    masked: bool = dataclasses.field(metadata={"static": True})
    # Whether a reset costs so much that it is worth skipping when no episode has ended.
    costly: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls, tasks: Sequence[Task], features: list[Features], *, sparse: bool, evaluation: bool
    ) -> "VectorEnv":
        """Stacks tasks, each with its features, in their form for training or for evaluation."""
        bounds = [task.spec.action_bounds for task in tasks]
        parts = list(
            zip(compiled_forms(tasks, evaluation=evaluation), features, bounds, strict=True)
        )
        places = np.zeros((len(tasks), 2), np.int32)
        groups = list[_Group]()
        for members in groups_by_shape(parts):
            places[members] = [(len(groups), row) for row in range(len(members))]
            columns = zip(*(parts[member] for member in members), strict=True)
            groups.append(_Group._make(map(Stack.of, columns)))
        return cls(
            groups=groups,
            places=places,
            limits=np.array([task.max_steps for task in tasks], np.int32),
            sparse=sparse and isinstance(features[0], OneHot),
            python_callback=any(task.spec.python_callback for task in tasks),
            masked=tasks[0].spec.has_masks,
            costly=any(task.spec.costly_steps for task in tasks),
        )

    @property
    def pools(self) -> Sequence[Any]:
        """Each task's `EnvPool`. Empty unless all tasks are Python environments of one shape."""
        in_python = self.python_callback and not self.groups[1:]
        return self.groups[0].domains.arrays.domain.pools if in_python else ()

    def start(self, keys: jax.Array, tasks: TaskValue) -> Envs:
        """Begins an episode for each of [envs] random keys and tasks."""
        return self._over_envs(self._reset, keys, tasks)

    def _reset(self, key: jax.Array, task: TaskValue) -> Envs:
        def first_state(domain: Any) -> State:
            if task.level is None:
                return domain.reset(key)
            return domain.level(task.level.astype(jnp.uint32))

        states = tuple(first_state(self._domain(group, task)) for group in self.groups)
        return Envs(
            states=jax.tree.map(_strongly_typed, states),
            task=task,
            time=jnp.int32(0),
            total=jnp.float32(0),
            success=jnp.float32(jnp.nan),
        )

    def _domain(self, group: _Group, task: TaskValue) -> Any:
        """Returns a task's domain in a group, with the task's own numbers in it."""
        domain = group.domains.at(self._row(task)).domain
        return dynamics.with_parameters(domain, task.parameters) if task.parameters else domain

    def auto_reset(self, envs: Envs, ended: jax.Array, keys: jax.Array, tasks: TaskValue) -> Envs:
        """Starts a new episode, with its entry of `keys` and `tasks`, wherever one has ended."""

        def one(env: Envs, ended: jax.Array, key: jax.Array, task: TaskValue) -> Envs:
            return lax.cond(ended, lambda: self._reset(key, task), lambda: env)

        def reset() -> Envs:
            return self._over_envs(one, envs, ended, keys, tasks)

        # Under `vmap` every environment is reset, and most of that is thrown away.
        return lax.cond(ended.any(), reset, lambda: envs) if self.costly else reset()

    def step(self, envs: Envs, keys: jax.Array, actions: jax.Array) -> tuple[Envs, StepResult]:
        """Takes one step in each environment. An episode that ends is left for `auto_reset`."""

        def one(index: int, env: Envs, key: jax.Array, action: jax.Array) -> Tree:
            group = self.groups[index]
            before = env.states[index]
            domain = self._domain(group, env.task)
            action = within_bounds(group.bounds, self._row(env.task), action)
            after, reward, terminal, success = dynamics.transition(domain, key, before, action)
            after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, before)
            reward = jnp.asarray(reward, jnp.float32)
            terminal = jnp.asarray(terminal, bool)
            env = env._replace(
                states=(*env.states[:index], after, *env.states[index + 1 :]),
                time=env.time + 1,
                total=env.total + reward,
                success=jnp.fmax(env.success, jnp.asarray(success, jnp.float32)),
            )
            return env, StepResult(reward, terminal, jnp.asarray(dynamics.truncated(domain, after)))

        envs, result = self._over_envs(self._in_its_group(one), envs, keys, actions)
        out_of_time = envs.time >= self.limits[envs.task.index]
        return envs, result._replace(truncated=~result.terminal & (result.truncated | out_of_time))

    def clipped(self, envs: Envs, actions: jax.Array) -> jax.Array:
        """Returns the actions as `step` hands them to the domains."""

        def one(index: int, env: Envs, action: jax.Array) -> jax.Array:
            return within_bounds(self.groups[index].bounds, self._row(env.task), action)

        return jax.vmap(self._in_its_group(one))(envs, actions)

    def observe(self, envs: Envs) -> jax.Array:
        """Returns the network's [envs, ...] inputs: the features, and then any mask of actions."""

        def one(index: int, env: Envs) -> jax.Array:
            group = self.groups[index]
            domain = self._domain(group, env.task)
            state = env.states[index]
            seen = jnp.asarray(domain.observe(state), jnp.float32)
            features = group.features.at(self._row(env.task))
            if self.sparse and isinstance(features, OneHot):
                return features.active(seen, jnp)
            mask = [jnp.ravel(domain.action_mask(state))] if self.masked else []
            return jnp.concatenate([features.dense(seen, jnp), *mask], dtype=jnp.float32)

        return jax.vmap(self._in_its_group(one))(envs)

    def variables(self, envs: Envs) -> jax.Array:
        """Returns what the domains observe, [envs, variables], padded with zeros to one size."""

        def observe(group: _Group, task: TaskValue, state: State) -> jax.Array:
            return self._domain(group, task).observe(state)

        parts = [
            jax.vmap(functools.partial(observe, group))(envs.task, states)
            for group, states in zip(self.groups, envs.states, strict=True)
        ]
        size = max(part.shape[1] for part in parts)
        padded = jnp.stack([jnp.pad(x, [(0, 0), (0, size - x.shape[1])]) for x in parts])
        groups = jnp.asarray(self.places)[envs.task.index, 0] if self.groups[1:] else 0
        return padded[groups, jnp.arange(len(envs.time))].astype(jnp.float32)

    def _row(self, task: TaskValue) -> jax.Array:
        """Returns a task's row in its group."""
        return get(self.places, task.index, 1) if self.groups[1:] else task.index

    def _in_its_group(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """Turns `function(group index, env, ...)` into a function that looks up the env's group."""
        branches = [functools.partial(function, index) for index in range(len(self.groups))]
        if not branches[1:]:
            return branches[0]
        return lambda env, *rest: lax.switch(
            get(self.places, env.task.index, 0), branches, env, *rest
        )

    def _over_envs(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        """Maps a function over the environments.

        Under `vmap` both branches of a condition run. Python code cannot afford that, so it gets a
        loop.
        """
        if self.python_callback:
            return lax.map(lambda row: function(*row), arguments)
        return jax.vmap(function)(*arguments)


def within_bounds(bounds: Stack, row: jax.Array, action: jax.Array) -> jax.Array:
    """Clips one action to the bounds of the task in a group's `row`, if it has any."""
    limits = bounds.at(row)
    return action if limits is None else jnp.clip(action, *limits)


def _strongly_typed(leaf: Tree) -> jax.Array:
    """Drops a weak type, which a loop's state must not have."""
    return jnp.asarray(leaf, jnp.asarray(leaf).dtype)
