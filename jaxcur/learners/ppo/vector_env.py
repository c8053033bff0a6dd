"""A stage's tasks as PPO's loop sees them: many environments, each with a task and a clock."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcur.domains import traits
from jaxcur.domains.minigrid.rules import Levels
from jaxcur.domains.protocol import State
from jaxcur.domains.task import Task
from jaxcur.domains.tracing import DomainArgument
from jaxcur.learners.features import Features, OneHot
from jaxcur.xla.arrays import Array, Tree


class Envs(NamedTuple):
    """Fields [E, ...]"""

    states: tuple[State, ...]  # One for each of the env's domains. Only one is in play.
    task: jax.Array
    time: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class VectorEnv:
    domains: list[DomainArgument]  # One for each task, or one that holds the levels of them all.
    features: list[Features]
    bounds: list[tuple[Array, Array] | None]
    limits: Array  # [tasks]
    sparse: bool = dataclasses.field(metadata={"static": True})  # Whether to give places.
    hosted: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls, tasks: Sequence[Task], features: list[Features], *, sparse: bool, evaluation: bool
    ) -> "VectorEnv":
        domains = [traits.compiled_form(task, evaluation=evaluation) for task in tasks]
        if all(isinstance(each, OneHot) for each in features) and (mixed := Levels.mixed(domains)):
            domains, features = [mixed], features[:1]
        return cls(
            domains=list(map(DomainArgument.of, domains)),
            features=features,
            bounds=[traits.action_bounds(task.domain) for task in tasks[: len(domains)]],
            limits=np.array([task.max_steps for task in tasks], np.int32),
            sparse=sparse and isinstance(features[0], OneHot),
            hosted=any(map(traits.is_hosted, domains)),
        )

    def start(self, keys: jax.Array, tasks: jax.Array) -> Envs:
        def one(key: jax.Array, task: jax.Array) -> Envs:
            domains = [each.domain for each in self.domains]
            if len(domains) < len(self.limits):
                states = [domains[0].reset_in(key, task)]  # type: ignore[attr-defined]
            else:
                states = [domain.reset(key) for domain in domains]
            return Envs(jax.tree.map(_firm, tuple(states)), task, jnp.int32(0))

        return self._each(one, keys, tasks)

    def auto_reset(self, envs: Envs, ended: jax.Array, keys: jax.Array, tasks: jax.Array) -> Envs:
        """Starts new episodes where they have ended."""

        def one(env: Envs, ended: jax.Array, key: jax.Array, task: jax.Array) -> Envs:
            def new() -> Envs:
                return jax.tree.map(lambda x: x[0], self.start(key[None], task[None]))

            return lax.cond(ended, new, lambda: env)

        return self._each(one, envs, ended, keys, tasks)

    def step(
        self, envs: Envs, keys: jax.Array, actions: jax.Array
    ) -> tuple[Envs, Tree, Tree, Tree]:
        """Also returns the rewards, where a state is terminal, and where time is up instead."""

        def one(index: int, env: Envs, key: jax.Array, action: jax.Array) -> Tree:
            bounds, before = self.bounds[index], env.states[index]
            action = action if bounds is None else jnp.clip(action, *bounds)
            after, reward, terminal = self.domains[index].domain.step(key, before, action)
            after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, before)
            states = (*env.states[:index], after, *env.states[index + 1 :])
            moved = Envs(states, env.task, env.time + 1)
            cut = jnp.asarray(traits.truncated(self.domains[index].domain, after))
            return moved, jnp.asarray(reward, jnp.float32), jnp.asarray(terminal, bool), cut

        envs, rewards, terminal, cut = self._each(self._in_its_task(one), envs, keys, actions)
        return envs, rewards, terminal, ~terminal & (cut | (envs.time >= self.limits[envs.task]))

    def observe(self, envs: Envs) -> jax.Array:
        def one(index: int, env: Envs) -> jax.Array:
            seen = jnp.asarray(self.domains[index].domain.observe(env.states[index]), jnp.float32)
            features = self.features[index]
            if self.sparse and isinstance(features, OneHot):
                return features.active(seen, jnp)
            return features.dense(seen, jnp)

        return jax.vmap(self._in_its_task(one))(envs)

    def _in_its_task(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        branches = [functools.partial(function, index) for index in range(len(self.domains))]
        return lambda env, *rest: lax.switch(env.task, branches, env, *rest)

    def _each(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        """Under `vmap` both branches of a condition run, which Python code cannot afford."""
        if self.hosted:
            return lax.map(lambda each: function(*each), arguments)
        return jax.vmap(function)(*arguments)


def _firm(leaf: Tree) -> jax.Array:
    """A loop's state must not have weak types."""
    return jnp.asarray(leaf, jnp.asarray(leaf).dtype)
