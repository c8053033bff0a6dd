"""Jumanji's environments. Where one has several agents, a single policy acts for them all."""

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.arguments import converted, named_parameters
from jaxcur.envs.observations import Interface, follow
from jaxcur.envs.protocol import State, Transition, Variable
from jaxcur.envs.spec import Spec
from jaxcur.envs.suites.suite import Suite, flat, numbered_actions
from jaxcur.errors import InputError, import_extra

_MASK = "action_mask"
_NO_LIMIT = 10_000  # An environment without a time limit ends by itself.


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
        _ = made.observation_spec, made.action_spec  # They are cached, and so must not be traced.
        return made

    def default_settings(self) -> Mapping[str, Any]:
        named = named_parameters(type(self.original)).items()
        return {name: getattr(self.original, name, each.default) for name, each in named}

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
        masks = [i for i, each in enumerate(self.variables) if each.name.startswith(f"{_MASK}.")]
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
        success = (step.extras or {}).get("solved", np.nan)  # Only Sokoban reports it.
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
        """Returns [] whether Jumanji has cut the episode off in a `state` that is not terminal."""
        return state[2]

    def action_mask(self, state: State) -> jax.Array:
        """Returns a flag for each action, or for each choice, that is true if `state` allows it."""
        return jnp.ravel(state[1].action_mask)


def _leaves(spec: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if hasattr(spec, "shape"):
        yield path, spec
        return
    for name, part in spec._specs.items():  # noqa: SLF001  Jumanji has no public list of parts.
        yield from _leaves(part, (*path, name))
