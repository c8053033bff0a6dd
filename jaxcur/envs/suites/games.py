"""The suites of games and puzzles: Craftax, Jumanji and XLand-MiniGrid.

Each library is imported only when one of its environments is made.
"""

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.arguments import converted, named_parameters
from jaxcur.envs.capabilities import Drawn
from jaxcur.envs.observations import Interface, follow
from jaxcur.envs.protocol import Spec, State, Transition, Variable
from jaxcur.envs.suites.suite import Suite, flat, numbered_actions, numbered_variables
from jaxcur.errors import InputError, import_extra

_NEVER = 2**31 - 1

_MASK = "action_mask"
_NO_LIMIT = 10_000  # An environment without a time limit ends by itself.


class Craftax(Suite):
    """A Craftax game, such as "Craftax-Classic-Symbolic-v1". Build one with `create`.

    Its keys are the fields of the game's `EnvParams`.
    """

    library = "craftax"

    @staticmethod
    def ids() -> Collection[str]:
        games = ("Craftax", "Craftax-Classic")
        views = ("Symbolic", "Pixels")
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
        settings = self.default_settings().items()
        return {
            name: x for name, x in settings if type(x) in (int, float) and name != "max_timesteps"
        }

    @property
    def _params(self) -> Any:
        """The `EnvParams` without a time limit, whose end Craftax would call terminal."""
        defaults = self.default_numbers()
        numbers = {
            name: jnp.asarray(x).astype(type(defaults[name])) for name, x in self.numbers.items()
        }
        return self.original[1].replace(max_timesteps=_NEVER, **numbers)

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


class Jumanji(Suite):
    """A Jumanji environment, such as "Snake-v1". Build one with `create`.

    Its keys are the arguments of the environment's constructor. Where it has several agents, one
    policy acts for them all. A state holds Jumanji's state, its observation, and whether Jumanji
    has cut the episode off.
    """

    library = "jumanji"
    limit_key = "time_limit"

    @staticmethod
    def ids() -> Collection[str]:
        return import_extra("jumanji", "jumanji").registered_environments()

    @staticmethod
    def construct(env: str, settings: Mapping[str, Any]) -> Any:
        make = import_extra("jumanji", "jumanji").make
        made = make(env, **converted(type(make(env)), settings) if settings else {})
        # The specs are cached on first use, so read them now, outside any tracing.
        _ = made.observation_spec, made.action_spec
        return made

    def default_settings(self) -> Mapping[str, Any]:
        named = named_parameters(type(self.original)).items()
        return {name: getattr(self.original, name, parameter.default) for name, parameter in named}

    @property
    def time_limit(self) -> int:
        return int(getattr(self.original, "time_limit", _NO_LIMIT))

    @property
    def _parts(self) -> dict[tuple[str, ...], Any]:
        return dict(_leaves(self.original.observation_spec, ()))

    def declared_variables(self) -> list[Variable]:
        variables = []
        for path, spec in self._parts.items():
            least, greatest = (0, 1) if spec.dtype == bool else (-np.inf, np.inf)
            lows = np.broadcast_to(getattr(spec, "minimum", least), spec.shape).ravel().tolist()
            highs = np.broadcast_to(getattr(spec, "maximum", greatest), spec.shape).ravel().tolist()
            stem = ".".join(path)
            for index, (low, high) in enumerate(zip(lows, highs, strict=True)):
                variables.append(Variable(f"{stem}.{index}", float(low), float(high)))
        return variables

    @property
    def _sizes(self) -> np.ndarray:
        """The number of choices in each part of an action, in the action's own shape."""
        spec = self.original.action_spec
        sizes = np.broadcast_to(np.asarray(spec.maximum) - np.asarray(spec.minimum) + 1, spec.shape)
        # MultiCVRP's spec allows one node more than there are. Its mask has a flag for each.
        if self._mask_shape[:-1] == sizes.shape and self._mask_shape:
            return np.minimum(sizes, self._mask_shape[-1])
        return sizes

    @property
    def _mask_shape(self) -> tuple[int, ...]:
        return tuple(getattr(self._parts.get((_MASK,)), "shape", ()))

    @property
    def _is_joint(self) -> bool:
        """Whether a mask rules out combinations, which then have to be single actions."""
        return self._sizes.shape == (len(self._mask_shape),) and (*self._sizes,) == self._mask_shape

    @property
    def action_bounds(self) -> tuple[Any, Any] | None:
        """The least and the greatest action, [actions] each, or None for discrete actions."""
        spec = self.original.action_spec
        if not np.issubdtype(spec.dtype, np.floating):
            return None
        low, high = (np.broadcast_to(x, spec.shape).ravel() for x in (spec.minimum, spec.maximum))
        return low, high

    @property
    def action_choices(self) -> tuple[int, ...]:
        """The size of each choice, if an action consists of several."""
        is_single = self.action_bounds or self._is_joint or not self._sizes.shape
        return () if is_single else tuple(self._sizes.ravel().tolist())

    @property
    def actions(self) -> tuple[str, ...]:
        """The names of the actions, or of the parts of one: "0", "1" and so on."""
        has_parts = self.action_bounds or self.action_choices
        return numbered_actions(self._sizes.size if has_parts else int(self._sizes.prod()))

    def declared_spec(self) -> Spec:
        """Returns the domain's `Spec`, which says whether the environment masks actions.

        Raises:
          InputError: If the environment's mask does not fit its actions.
        """
        outputs = sum(self.action_choices) or len(self.actions)
        has_masks = bool(self._mask_shape)
        if has_masks and (self.action_bounds or math.prod(self._mask_shape) != outputs):
            raise InputError(
                f"{self.env}: its action_mask of shape {self._mask_shape} does not fit its "
                f"{outputs} actions, so it cannot be obeyed; wrap it as a domain of your own"
            )
        return dataclasses.replace(super().declared_spec(), has_masks=has_masks)

    @property
    def interface(self) -> Interface:
        """How the original's observations and actions become this domain's."""
        (first, *_), spec = self._parts.values(), self.original.action_spec
        interface = {"paths": list(map(list, self._parts)), "rank": len(first.shape)}
        masks = [
            i for i, variable in enumerate(self.variables) if variable.name.startswith(f"{_MASK}.")
        ]
        interface |= {"mask_columns": [masks[0], masks[-1] + 1]} if masks else {}
        if self._is_joint:
            return interface | {"action_grid": list(self._mask_shape)}
        return interface | {"action_shape": list(spec.shape)} if spec.shape else interface

    def reset(self, key: jax.Array) -> State:
        """Starts an episode.

        Args:
          key: A JAX random key.

        Returns:
          The first state.
        """
        inner, step = self.original.reset(jax.random.key_data(key))
        return inner, step.observation, jnp.bool_(False)

    def advance(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        spec = self.original.action_spec
        if self._is_joint:
            action = jnp.stack(jnp.unravel_index(action, self._mask_shape))
        inner, step = self.original.step(state[0], action.reshape(spec.shape).astype(spec.dtype))
        is_terminal = step.last() & jnp.all(step.discount == 0)
        after = inner, step.observation, step.last() & ~is_terminal
        success = (step.extras or {}).get("solved", np.nan)  # Only Sokoban reports success.
        return after, step.reward, is_terminal, success

    def observe(self, state: State) -> jax.Array:
        """Observes a state.

        Args:
          state: One state, from `reset` or `step`.

        Returns:
          [variables] all parts of the original's observation, flattened and joined.
        """
        return jnp.concatenate([flat(follow(state[1], path)) for path in self._parts])

    def is_truncated(self, state: State) -> jax.Array:
        """Returns [] whether Jumanji has cut the episode off in a `state` that is not terminal.

        Args:
          state: One state, from `reset` or `step`.
        """
        return state[2]

    def action_mask(self, state: State) -> jax.Array:
        """Returns a flag for each action, or for each choice, that is true if `state` allows it.

        Args:
          state: One state, from `reset` or `step`.
        """
        return jnp.ravel(state[1].action_mask)


def _leaves(spec: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if hasattr(spec, "shape"):
        yield path, spec
        return
    for name, part in spec._specs.items():  # noqa: SLF001  Jumanji has no public list of parts.
        yield from _leaves(part, (*path, name))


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
        """Makes the library's environment.

        Args:
          env: The environment's id.
          settings: For `xminigrid.make`. A "benchmark" and a "ruleset" number choose the rules.

        Returns:
          The environment and its parameters.

        Raises:
          InputError: If the benchmark has no such ruleset.
        """
        xminigrid = import_extra("xminigrid", "xminigrid")
        arguments = dict(settings)
        if name := arguments.pop("benchmark", None):
            benchmark = xminigrid.load_benchmark(name)
            number = arguments.get("ruleset", 0)
            if not 0 <= number < benchmark.num_rulesets():
                raise InputError(
                    f"ruleset: {name} has {benchmark.num_rulesets():,} rulesets, numbered from 0, "
                    f"and no ruleset {number}"
                )
            arguments["ruleset"] = benchmark.get_ruleset(number)
        return xminigrid.make(env, **arguments)

    def default_settings(self) -> Mapping[str, Any]:
        params = self.original[1]
        defaults = {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
        return defaults | dict.fromkeys(["benchmark", "ruleset"] if "ruleset" in defaults else [])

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
