"""The wrappers that jaxcur adds to an environment, and what it reads from the user's wrappers.

Importing this module needs Gymnasium.
"""

import contextlib
import io
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from jaxcur.envs.gymnasium.attributes import drawn, write_nested
from jaxcur.envs.gymnasium.shared_objects import SharedGenerator, own_copy, seed_all, swapped_in
from jaxcur.errors import InputError

_KEEP_REWARD = ("gymnasium.", "stable_baselines3.common.monitor")  # But for `shapes_reward`.
# Keeps the draws of attributes apart from the environment's own draws, on the same seed.
_ATTRIBUTE_STREAM = 0xA77

_CACHES = ("_cached_spec", "_metadata")
_NOT_DATA = (gymnasium.Env, gymnasium.Space)


def layers(env: Any) -> Iterator[Any]:
    """Yields each wrapper, outermost first, and then the environment."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def restore_attribute(holder: Any, name: str, value: Any) -> None:
    """Puts back a value that was read from the `vars` of a user's environment or wrapper.

    An assignment would run any `__setattr__` or property of the class, and so change more.
    """
    vars(holder)[name] = value


class _Transparent(gymnasium.Wrapper):
    """Hides none of the environment's own methods."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return self.env.get_wrapper_attr(name)


class ResetOptions(_Transparent):
    """Passes a task's `options` to each reset."""

    def __init__(self, env: Any, options: Mapping[str, Any]) -> None:
        super().__init__(env)
        self.reset_options = options

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        # Copy the options, since an environment may keep and change them.
        defaults = own_copy(dict(self.reset_options))
        return self.env.reset(seed=seed, options={**defaults, **(options or {})})


class DrawnAttributes(_Transparent):
    """Sets nested attributes before each reset, and draws some of them from the reset's seed."""

    def __init__(self, env: Any, attributes: Mapping[str, Any]) -> None:
        super().__init__(env)
        self.nested_attributes = attributes
        self._rng = np.random.default_rng(_ATTRIBUTE_STREAM)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._rng = np.random.default_rng([seed, _ATTRIBUTE_STREAM])
        write_nested(self.env.unwrapped, own_copy(drawn(self.nested_attributes, self._rng)))
        return self.env.reset(seed=seed, options=options)


class OwnGenerators(_Transparent):
    """Gives an environment its own state of generators that it shares. `reset` seeds them."""

    def __init__(self, env: Any, generators: Sequence[SharedGenerator]) -> None:
        super().__init__(env)
        self._generators = generators
        self._states = list[Any]()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        with swapped_in(self._generators, self._states):
            if seed is not None or not self._states:
                seed_all(self._generators, seed)
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        with swapped_in(self._generators, self._states):
            return self.env.step(action)


class OwnReward(_Transparent):
    """Gives the innermost environment's reward, whatever the wrappers between have made of it."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._own = 0.0
        self.wrapped_reward = 0.0
        step = env.unwrapped.step

        def recorded(action: Any) -> Any:
            outcome = step(action)
            self._own += float(outcome[1])  # A wrapper may take several steps for one.
            return outcome

        env.unwrapped.step = recorded

    def step(self, action: Any) -> Any:
        self._own = 0.0
        observation, reward, *rest = self.env.step(action)
        self.wrapped_reward = float(reward)
        return observation, self._own, *rest


def set_time_limit(env: Any, max_steps: int, *, in_attribute: bool) -> None:
    """Changes each `TimeLimit`, and the environment's own `max_steps` if that is its limit."""
    for layer in layers(env):
        if isinstance(layer, TimeLimit):
            layer._max_episode_steps = max_steps  # noqa: SLF001
            layer._cached_spec = None  # noqa: SLF001
    if in_attribute:
        with contextlib.suppress(AttributeError):  # A property may have no setter.
            env.unwrapped.max_steps = max_steps
        # Otherwise BabyAI sets its own limit at each reset.
        if hasattr(env.unwrapped, "fixed_max_steps"):
            env.unwrapped.fixed_max_steps = True


def shapes_reward(layer: Any) -> bool:
    """Returns whether a layer is one of Gymnasium's wrappers for changing the reward."""
    return isinstance(layer, gymnasium.RewardWrapper | gymnasium.wrappers.NormalizeReward)


def registered_threshold(env: Any) -> float | None:
    """Returns the id's `reward_threshold`, or None if the reward or the time limit may differ."""
    *wrappers, inner = layers(env)
    for layer in wrappers:
        if shapes_reward(layer) or not type(layer).step.__module__.startswith(_KEEP_REWARD):
            return None
    registered = inner.spec and gymnasium.registry.get(inner.spec.id)
    limits = {
        vars(wrapper)["_max_episode_steps"]
        for wrapper in wrappers
        if isinstance(wrapper, TimeLimit)
    }
    if registered and limits - {registered.max_episode_steps}:
        return None
    return inner.spec and inner.spec.reward_threshold


class WrapperState:
    """A wrapper's state is the attributes that have changed since it was made.

    The others are its settings, which may differ between tasks.
    """

    def __init__(self, env: Any) -> None:
        self.wrappers = list(layers(env))[:-1]
        self.as_made = [
            {name: _contents(value) for name, value in _data(wrapper).items()}
            for wrapper in self.wrappers
        ]

    def changes(self) -> list[dict[str, Any]]:
        """Returns each wrapper's attributes that have changed since the wrapper was made."""
        return [
            {
                name: value
                for name, value in _data(wrapper).items()
                if made.get(name) is None or _contents(value) != made[name]
            }
            for wrapper, made in zip(self.wrappers, self.as_made, strict=True)
        ]

    def take_over(self, earlier: "WrapperState", changes: list[dict[str, Any]]) -> None:
        """Gives these wrappers an earlier environment's `changes`, paired by their classes."""
        unpaired = list(range(len(earlier.wrappers)))
        for index, wrapper in enumerate(self.wrappers):
            same = (at for at in unpaired if type(earlier.wrappers[at]) is type(wrapper))
            if (at := next(same, None)) is None:
                continue
            unpaired.remove(at)
            if earlier.wrappers[at] is wrapper:
                self.as_made[index] = earlier.as_made[at]
                continue
            if _has_open_file(wrapper):
                raise InputError(
                    f"make: its {type(wrapper).__name__} would start its file again at each change "
                    "of task; put that wrapper around the CurriculumEnv"
                )
            for name, value in changes[at].items():
                restore_attribute(wrapper, name, value)
            self.as_made[index] |= dict.fromkeys(changes[at])


def _data(wrapper: Any) -> dict[str, Any]:
    """Returns a wrapper's attributes, without environments, spaces, functions and caches."""
    return {
        name: value
        for name, value in vars(wrapper).items()
        if not (isinstance(value, _NOT_DATA) or callable(value)) and name not in _CACHES
    }


def _contents(value: object) -> object:
    """Returns something that compares unequal once the value has changed."""
    try:
        return pickle.dumps(value)
    except Exception:  # Any object can be here.
        return id(value)


def _has_open_file(wrapper: Any) -> bool:
    values = list(_data(wrapper).values())
    members = [member for value in values for member in getattr(value, "__dict__", {}).values()]
    return any(
        isinstance(value, io.IOBase) and _is_overwritten(value) for value in values + members
    )


def _is_overwritten(file: Any) -> bool:
    """Returns whether a file is open for overwriting, and is no stream such as <stdout>."""
    return "w" in getattr(file, "mode", "") and not str(getattr(file, "name", "<")).startswith("<")
