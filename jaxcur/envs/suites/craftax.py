"""Craftax and Craftax-Classic."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxcur.envs.observations import Interface
from jaxcur.envs.protocol import State, Transition, Variable
from jaxcur.envs.suites.suite import Suite, flat, numbered_actions, numbered_variables
from jaxcur.errors import import_extra

_NEVER = 2**31 - 1


class Craftax(Suite):
    """A Craftax game, such as "Craftax-Classic-Symbolic-v1". Build one with `create`.

    Its keys are the fields of the game's `EnvParams`.
    """

    library = "craftax"

    @staticmethod
    def ids() -> Collection[str]:
        games, views = ("Craftax", "Craftax-Classic"), ("Symbolic", "Pixels")
        return [f"{game}-{view}-v1" for game in games for view in views]

    @staticmethod
    def construct(env: str, settings: Mapping[str, Any]) -> Any:
        make = import_extra("craftax.craftax_env", "craftax").make_craftax_env_from_name
        made = make(env, auto_reset=False)
        return made, made.default_params.replace(**settings)

    def default_settings(self) -> Mapping[str, Any]:
        params = self.original[1]
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}

    def default_numbers(self) -> Mapping[str, float]:
        """Returns the game's numbers. The time limit is not among them, since it is the task's."""
        given = self.default_settings().items()
        return {name: x for name, x in given if type(x) in (int, float) and name != "max_timesteps"}

    @property
    def _params(self) -> Any:
        """The `EnvParams` without a time limit, whose end Craftax would call terminal."""
        defaults = self.default_numbers()
        own = {
            name: jnp.asarray(x).astype(type(defaults[name])) for name, x in self.numbers.items()
        }
        return self.original[1].replace(max_timesteps=_NEVER, **own)

    @property
    def time_limit(self) -> int:
        return int(self.original[1].max_timesteps)

    @property
    def actions(self) -> tuple[str, ...]:
        """The names of the actions, or of the parts of one: "0", "1" and so on."""
        return numbered_actions(self.original[0].num_actions)

    def observation_shape(self) -> tuple[int, ...]:
        """Returns the shape of the original's observation."""
        env, params = self.original
        return tuple(env.observation_space(params).shape)

    def declared_variables(self) -> list[Variable]:
        return numbered_variables(math.prod(self.observation_shape()), 0, 1)

    @property
    def interface(self) -> Interface:
        """How the original's observations and actions become this domain's."""
        return {"rank": len(self.observation_shape())}

    def reset(self, key: jax.Array) -> State:
        """Starts an episode in a new world.

        Args:
          key: A JAX random key.

        Returns:
          The first state.
        """
        return self.original[0].reset_env(key, self._params)[1]

    def advance(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        return self.original[0].step_env(key, state, action, self._params)[1:4]

    def observe(self, state: State) -> jax.Array:
        """Observes a state.

        Args:
          state: One state, from `reset` or `step`.

        Returns:
          [variables] the original's observation, flattened.
        """
        return flat(self.original[0].get_obs(state))
