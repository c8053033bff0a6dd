"""gymnax environments with discrete actions, as domains."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.domains.frozen import frozen
from jaxcur.domains.protocol import State, Variable
from jaxcur.errors import InputError, import_extra, keyword, unknown


@functools.cache
def _make(name: str) -> tuple[Any, Any]:
    """One instance for all tasks: JAX would compile again for each new one."""
    # In a worker the first call comes while tracing, and the instance must not hold tracers.
    with jax.ensure_compile_time_eval():
        return import_extra("gymnax", "gymnax").make(name)


@frozen
class GymnaxState:
    inner: State
    observation: jax.Array  # [variables] kept, because an observation can be random


@frozen
class Gymnax:
    """A gymnax environment with one set of parameters. Build one with `create`."""

    env: str
    params: Any

    @classmethod
    def create(cls, env: str, **params: Any) -> "Gymnax":
        """Takes an environment's id, and values for fields of its `EnvParams`."""
        gymnax = import_extra("gymnax", "gymnax")
        env = keyword("gymnax environment", env, gymnax.registered_envs)
        environment, defaults = _make(env)
        fields = {
            field.name: getattr(defaults, field.name) for field in dataclasses.fields(defaults)
        }
        for name in sorted(params.keys() - fields.keys()):
            raise unknown(f"{env} parameter", name, fields)
        if not isinstance(environment.action_space(defaults), gymnax.environments.spaces.Discrete):
            raise InputError(f"{env} has continuous actions; only discrete ones are supported")
        for name, default in fields.items():
            # As arrays they are traced, so that the tasks share one compilation.
            if isinstance(default, float):
                params[name] = np.float32(params.get(name, default))
                if np.isnan(params[name]):
                    raise InputError(f"{name}: should be a number, not nan")
        return cls(env=env, params=defaults.replace(**params))

    @property
    def actions(self) -> tuple[str, ...]:
        return tuple(map(str, range(_make(self.env)[0].num_actions)))

    @property
    def variables(self) -> list[Variable]:
        """Named obs0, obs1, …. gymnax marks a missing bound with float32's maximum."""
        space = _make(self.env)[0].observation_space(self.params)
        low, high = (np.broadcast_to(x, space.shape).ravel() for x in (space.low, space.high))
        low, high = np.where(low < -1e30, -np.inf, low), np.where(high > 1e30, np.inf, high)
        return [Variable(f"obs{i}", float(low[i]), float(high[i])) for i in range(len(low))]

    def reset(self, key: jax.Array) -> GymnaxState:
        return self._state(*_make(self.env)[0].reset_env(key, self.params))

    def step(
        self, key: jax.Array, state: GymnaxState, action: jax.Array
    ) -> tuple[GymnaxState, jax.Array, jax.Array]:
        # `step` resets a finished episode. `step_env` keeps the last state, without a time limit.
        observation, inner, reward, terminated, _ = _make(self.env)[0].step_env(
            key, state.inner, action, self.params
        )
        after = jax.tree.map(
            lambda new, old: jnp.reshape(new, old.shape).astype(old.dtype),
            self._state(observation, inner),
            state,
        )
        return after, jnp.reshape(reward, ()), jnp.reshape(terminated, ()).astype(bool)

    def observe(self, state: GymnaxState) -> jax.Array:
        return state.observation

    @staticmethod
    def _state(observation: jax.Array, inner: State) -> GymnaxState:
        flat = jnp.ravel(observation).astype(jnp.float32)
        return GymnaxState(inner=jax.tree.map(jnp.asarray, inner), observation=flat)
