"""Turns an observation, as an original environment gives it, into a domain's variables."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur.envs.minigrid import rules
from jaxcur.envs.task import Task
from jaxcur.errors import InputError

# JSON that describes an environment: its `size` in variables, and optionally `image`, the `paths`
# of its arrays, their `offsets`, `grid_columns`,
# `first_action`, `action_shape` and `action_dtype`.
Interface = Mapping[str, Any]


def interface_of(task: Task) -> dict[str, Any]:
    return {"size": len(task.domain.variables), **task.traits.interface}


def flat_observation(observation: Any, interface: Interface) -> np.ndarray:
    """Returns what the domain's `observe` would."""
    try:
        if interface.get("image"):
            image = observation["image"] if isinstance(observation, Mapping) else observation
            observation = rules.cell(*np.moveaxis(np.asarray(image, np.int32), -1, 0))
        if columns := interface.get("grid_columns"):
            observation = divmod(int(observation), columns)
        parts = [_follow(observation, path) for path in interface.get("paths", [[]])]
        flat = np.concatenate([np.ravel(np.asarray(part, np.float32)) for part in parts])
        return flat.reshape(interface["size"]) - np.asarray(interface.get("offsets", 0), np.float32)
    except (TypeError, ValueError, LookupError):
        raise InputError(
            f"expected one observation of the environment, not {observation!r:.60}"
        ) from None


def flat_observations(observations: Sequence[Any], interfaces: Sequence[Interface]) -> np.ndarray:
    """Like `flat_observation` for each. Plain arrays, the usual case, are read in one call."""
    first, count = interfaces[0], len(observations)
    if first.get("paths") == [[]] and not any("offsets" in each for each in interfaces):
        with contextlib.suppress(TypeError, ValueError):  # The general case names the culprit.
            return np.array(observations, np.float32).reshape(count, first["size"])
    return np.array(list(map(flat_observation, observations, interfaces)))


def original_action(action: Any, interface: Interface) -> Any:
    """Takes a domain's index or vector."""
    if not isinstance(action, int) and np.ndim(action):
        shaped = np.reshape(action, interface.get("action_shape", -1))
        dtype = np.dtype(interface.get("action_dtype", np.float32))
        whole = shaped if dtype.kind == "f" else np.rint(shaped) + interface.get("first_action", 0)
        return whole.astype(dtype)
    return int(action) + interface.get("first_action", 0)


def _follow(value: Any, path: list[str | int]) -> Any:
    return _follow(value[path[0]], path[1:]) if path else value
