"""XLand-MiniGrid's environments."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from jaxcur.envs.capabilities import Drawn
from jaxcur.envs.observations import Interface
from jaxcur.envs.protocol import State, Transition, Variable
from jaxcur.envs.spec import Spec
from jaxcur.envs.suites.suite import Suite, flat, numbered_actions
from jaxcur.errors import InputError, import_extra


class XLand(Suite, Drawn):
    """An XLand-MiniGrid environment. Build one with `create`.

    Its keys are the fields of the environment's `EnvParams`. An environment without a goal of its
    own also needs a `benchmark`, by name, and a `ruleset`, which is a number in that benchmark.
    """

    library = "xminigrid"
    limit_key = "max_steps"

    @classmethod
    def create(cls, env: str, **keys: Any) -> "XLand":
        domain = super().create(env, **keys)
        if "ruleset" in domain.default_settings() and not keys.keys() >= {"benchmark", "ruleset"}:
            raise InputError(
                f'{domain.env} has no goal of its own; give it benchmark = "trivial-1m" and '
                "ruleset = 0, or others"
            )
        return domain

    @staticmethod
    def ids() -> Collection[str]:
        return import_extra("xminigrid", "xminigrid").registered_environments()

    @staticmethod
    def construct(env: str, settings: Mapping[str, Any]) -> Any:
        xminigrid, given = import_extra("xminigrid", "xminigrid"), dict(settings)
        if name := given.pop("benchmark", None):
            benchmark, number = xminigrid.load_benchmark(name), given.get("ruleset", 0)
            if not 0 <= number < benchmark.num_rulesets():
                raise InputError(f"ruleset: {name} has {benchmark.num_rulesets():,}, from 0")
            given["ruleset"] = benchmark.get_ruleset(number)
        return xminigrid.make(env, **given)

    def default_settings(self) -> Mapping[str, Any]:
        params = self.original[1]
        own = {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
        return own | dict.fromkeys(["benchmark", "ruleset"] if "ruleset" in own else [])

    @property
    def time_limit(self) -> int:
        return int(self.original[1].max_steps)

    @property
    def actions(self) -> tuple[str, ...]:
        """The names of the actions, or of the parts of one: "0", "1" and so on."""
        env, params = self.original
        return numbered_actions(env.num_actions(params))

    def declared_variables(self) -> list[Variable]:
        constants = import_extra("xminigrid.core.constants", "xminigrid")
        layers = {"tile": constants.NUM_TILES, "colour": constants.NUM_COLORS}
        return [
            Variable.categorical(f"{name}{cell}", count)
            for cell in range(self.original[1].view_size ** 2)
            for name, count in layers.items()
        ]

    def declared_spec(self) -> Spec:
        return dataclasses.replace(super().declared_spec(), costly_steps=False)

    def draw(self, state: State) -> np.ndarray:
        env, params = self.original
        return env.render(params, state)

    @property
    def interface(self) -> Interface:
        """How the original's observations and actions become this domain's."""
        return {"rank": 3}

    def reset(self, key: jax.Array) -> State:
        """Starts an episode in a new level.

        Args:
          key: A JAX random key.

        Returns:
          The first state.
        """
        env, params = self.original
        return env.reset(params, key)

    def advance(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        env, params = self.original
        after = env.step(params, state, action)
        # Only the goal pays. A Memory level also ends at the wrong object.
        return after, after.reward, after.discount == 0, after.reward > 0

    def observe(self, state: State) -> jax.Array:
        """Observes a state.

        Args:
          state: One state, from `reset` or `step`.

        Returns:
          [variables] the tile and the colour of each cell in the agent's view.
        """
        return flat(state.observation)
