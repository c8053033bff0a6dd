"""A policy in Stable-Baselines3's own format, rebuilt from JSON and tensors alone."""

import functools
import importlib
import io
import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from jaxcur.envs.gymnasium.spaces import numeric_observation
from jaxcur.errors import InputError
from jaxcur.learners.actors import Actor, Setting, bounds_in, features_in
from jaxcur.learners.sb3.model import generator_states, is_noise_due, isolated

_LIBRARIES = ("torch", "stable_baselines3", "sb3_contrib")  # A file can import only these.
_PARTS = torch.nn.Module, torch.optim.Optimizer


def described(value: Any) -> dict[str, Any]:
    """Describes a space or a network's class as JSON. It is the `default` of `json.dumps`."""
    if isinstance(value, type) and issubclass(value, _PARTS) and "<" not in value.__qualname__:
        return {"@class": [value.__module__, value.__qualname__]}
    if isinstance(value, spaces.Dict):
        return {"@Dict": list(value.items())}
    if isinstance(value, spaces.Box):
        return {"@Box": [value.low.tolist(), value.high.tolist(), str(value.dtype)]}
    if isinstance(value, spaces.Discrete):
        return {"@Discrete": [int(value.n), int(value.start)]}
    if isinstance(value, spaces.MultiDiscrete):
        return {"@MultiDiscrete": [value.nvec.tolist(), value.start.tolist()]}
    if isinstance(value, spaces.MultiBinary):
        return {"@MultiBinary": [np.asarray(value.n).tolist()]}
    if isinstance(value, spaces.Space):
        return {"@Text": [1]}  # Any other kind of space is left out of observations.
    raise TypeError(f"{value!r:.60} cannot be described as data")


def _built(table: dict[str, Any]) -> Any:
    """Undoes `described`. It is the `object_hook` of `json.loads`."""
    match list(table.items()):
        case [("@class", [module, name])]:
            return _class(module, name)
        case [("@Dict", parts)]:
            return spaces.Dict(list(map(tuple, parts)))
        case [("@Box", [low, high, dtype])]:
            return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
        case [(("@Discrete" | "@MultiDiscrete") as kind, [count, start])]:
            return getattr(spaces, kind[1:])(count, start=start)
        case [(("@MultiBinary" | "@Text") as kind, [size])]:
            return getattr(spaces, kind[1:])(size)
    return table


def _class(module: str, name: str) -> type:
    """Finds a network's class, importing nothing but PyTorch and Stable-Baselines3's packages."""
    if module not in sys.modules and module.partition(".")[0] not in _LIBRARIES:
        raise InputError(f"this policy has the class {name}: import {module} before loading it")
    try:
        found = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise InputError(f"this policy needs {module}.{name}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, _PARTS)):
        raise InputError(f"{module}.{name} is no part of a network")
    return found


class Sb3Actor(Actor):
    """Acts with a rebuilt Stable-Baselines3 policy, one observation at a time."""

    def __init__(
        self,
        header: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        members: Mapping[str, bytes],
        seed: int | None,
    ) -> None:
        super().__init__(header, arrays)
        self.bounds = bounds_in(arrays)
        recipe = header["sb3"]
        if "obstacle" in recipe:
            raise InputError(
                f"{recipe['obstacle']}; open this file with {recipe['algorithm']}.load, which "
                "runs the code in it"
            )
        parts = json.loads(json.dumps(recipe["parts"]), object_hook=_built)
        kind, observations, actions, arguments, self._original_space = parts
        if isinstance(actions, spaces.Discrete | spaces.MultiDiscrete):
            self.outputs = spaces.flatdim(actions)
        with isolated():
            self._policy = kind(observations, actions, lambda _: 0.0, **arguments)
            torch.manual_seed(int(np.random.default_rng(seed).integers(2**63)))
            self._states = generator_states()
        weights = torch.load(io.BytesIO(members["policy.pth"]), "cpu", weights_only=True)
        self._policy.load_state_dict(weights)
        self._draws_noise = arguments.get("use_sde") and not header["deterministic"]
        self.reset()

    def reset(self, where: Any = None) -> None:
        self._memory = None
        self._time = 0

    def _decide(self, setting: Setting, observations: Sequence[Any], masks: Any) -> np.ndarray:
        if self._original_space is None:
            return super()._decide(setting, observations, masks)
        seen = [
            numeric_observation(observation, self._original_space) for observation in observations
        ]
        return np.array(self._act_on_batch(seen, masks))

    def act(self, variables: np.ndarray, masks: Any = None) -> np.ndarray:
        features = features_in(self._arrays)
        return np.array(self._act_on_batch(list(features.dense(variables, np)), masks))

    def _act_on_batch(self, seen: list[Any], masks: Any) -> list[Any]:
        if seen[1:] and (self._draws_noise or hasattr(self._policy, "lstm_actor")):
            raise InputError("this policy keeps the state of one episode, so it takes no batch")
        if masks is None:
            return list(map(self._act, seen))
        rows = zip(seen, np.reshape(masks, (len(seen), -1)), strict=True)
        return [self._act(observation, action_masks=mask) for observation, mask in rows]

    def _act(self, observation: Any, **masks: np.ndarray) -> Any:
        seen = self._normalized(observation)
        first = np.array([self._time == 0])
        with isolated(self._states):
            if self._draws_noise and is_noise_due(
                self._time, self.header["sb3"]["sde_sample_freq"]
            ):
                self._policy.reset_noise()
            deterministic = self.header["deterministic"]
            action, self._memory = self._policy.predict(
                seen, self._memory, first, deterministic, **masks
            )
            self._states = generator_states()
            self._time += 1
        return action

    def _normalized(self, seen: Any, key: str = "") -> Any:
        if isinstance(seen, dict):
            return {name: self._normalized(part, name) for name, part in seen.items()}
        if f"obs_mean{key}" not in self._arrays:
            return seen
        scaled = (seen - self._arrays[f"obs_mean{key}"]) / self._arrays[f"obs_std{key}"]
        return np.clip(scaled, -self.header["clip_obs"], self.header["clip_obs"]).astype(np.float32)
