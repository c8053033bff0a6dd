"""Turns an original environment's observations and actions into a domain's, and back.

The functions at the end adapt the bounds of continuous actions to float32 code.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from jaxcur.envs.capabilities import PythonEnvironment
from jaxcur.envs.minigrid import encoding
from jaxcur.errors import InputError

# JSON that describes an environment: its `size` in variables, and optionally the keys that
# docs/reference/formats.md lists for a policy.
Interface = Mapping[str, Any]

Bounds = tuple[np.ndarray, np.ndarray]  # The least and the greatest action, [actions] each.

# An environment that has no limit often declares a number such as 1e20 in place of infinity.
_ENDLESS_WIDTH = 1e12
# So many of its widths away from 0, float32 is left with about 10,000 numbers within a range.
_FAR_WIDTHS = 1000


def interface_of(task: Any) -> dict[str, Any]:
    """Returns the interface of a task's original environment, as a saved policy records it."""
    whole = {"action_dtype": "int32"} if task.spec.action_choices else {}
    return {"size": len(task.domain.variables), "rank": 1, **whole, **task.spec.interface}


def stepped_interface(task: Any) -> dict[str, Any]:
    """Returns the interface of what steps a task in Python: its original, or a `SteppedDomain`."""
    if isinstance(task.domain, PythonEnvironment):
        return interface_of(task)
    # A compiled domain gives its variables, and takes its own actions.
    whole = {"action_dtype": "int32"} if task.spec.action_choices else {}
    return {"size": len(task.domain.variables), "paths": [[]], **whole}


def variable_stem(path: Sequence[str | int]) -> str:
    """Returns what the variables of the array at `path` are called, before their indices."""
    return "".join(f"{key}." for key in path) or "obs"


class _DictBatch(Sequence[Any]):
    """Dict observations as a vector environment gives them, with a batch under each key."""

    def __init__(self, parts: Mapping[str, Any], count: int) -> None:
        self.parts = parts
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: Any) -> Any:
        return _row(self.parts, range(self._count)[row])

    def flat(self, interface: Interface) -> np.ndarray:
        """Returns [rows, variables], without taking the rows apart."""
        parts = [np.asarray(part, np.float32) for part in _parts(self.parts, interface)]
        joined = np.hstack([part.reshape(len(part), -1) for part in parts])
        return _from_zero(joined.reshape(len(self), interface["size"]), interface)


def split_batch(observation: Any, interface: Interface) -> Sequence[Any] | None:
    """Returns the single observations if this is a batch of them, as from a vector environment."""
    path = ["image"] if interface.get("image") else interface.get("paths", [[]])[0]
    path = [interface["part"]] if "part" in interface else path
    path = [] if hasattr(observation, "shape") else path
    if path and isinstance(observation, list) and isinstance(path[0], str):
        return observation
    with contextlib.suppress(TypeError, ValueError, LookupError):  # `flat_observation` says why.
        first = np.asarray(follow(observation, path))
        rank = interface.get("rank")
        if first.ndim > rank if rank is not None else _exceeds_one(observation, interface):
            if isinstance(observation, np.ndarray):
                return cast(Sequence[Any], observation)
            if isinstance(observation, Mapping):
                return _DictBatch(observation, len(first))
            return [_row(observation, row) for row in range(len(first))]
    return None


def _exceeds_one(observation: Any, interface: Interface) -> bool:
    try:
        flat_observation(observation, interface)
    except InputError:
        return True
    return False


def _row(batch: Any, row: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _row(part, row) for key, part in batch.items()}
    if hasattr(batch, "_asdict"):
        return _row(batch._asdict(), row)
    if isinstance(batch, tuple) and not isinstance(batch[0], str):
        return tuple(_row(part, row) for part in batch)
    return batch[row]


def flat_observation(observation: Any, interface: Interface) -> np.ndarray:
    """Returns the [variables] that the domain's `observe` gives for an original observation."""
    return _from_zero(_joined(observation, interface), interface)


def _parts(observation: Any, interface: Interface) -> list[Any]:
    """Returns the arrays and numbers that hold the variables, in their order."""
    if interface.get("image"):
        image = observation["image"] if isinstance(observation, Mapping) else observation
        observation = encoding.cell(*np.moveaxis(np.asarray(image, np.int32), -1, 0))
    if "part" in interface and isinstance(observation, Mapping):
        observation = observation[interface["part"]]
    if columns := interface.get("grid_columns"):
        observation = divmod(int(observation), columns)
    return [follow(observation, path) for path in interface.get("paths", [[]])]


def _from_zero(variables: np.ndarray, interface: Interface) -> np.ndarray:
    """Makes each choice among [..., variables] count from 0."""
    if "offsets" not in interface:
        return variables
    return variables - np.asarray(interface["offsets"], np.float32)


def _joined(observation: Any, interface: Interface) -> np.ndarray:
    """Returns one observation's numbers as a new vector."""
    try:
        parts = _parts(observation, interface)
        flat = np.concatenate(parts, axis=None, dtype=np.float32, casting="unsafe")
        return flat.reshape(interface["size"])
    except (TypeError, ValueError, LookupError):
        raise InputError(
            f"expected one observation of the environment, not {observation!r:.60}"
        ) from None


def flat_observations(observations: Sequence[Any], interfaces: Sequence[Interface]) -> np.ndarray:
    """Returns [observations, variables]. Plain arrays, the usual case, are read in one call."""
    first = interfaces[0]
    count = len(observations)
    try:
        if isinstance(observations, _DictBatch):
            return observations.flat(first)
        if _is_one_array(first) and not any("offsets" in interface for interface in interfaces):
            return np.array(observations, np.float32).reshape(count, first["size"])
    except (TypeError, ValueError, LookupError):
        pass  # The general case names the culprit.
    if all(interface is first for interface in interfaces):
        rows = [_joined(observation, first) for observation in observations]
        return _from_zero(np.array(rows), first)
    return np.array(list(map(flat_observation, observations, interfaces)))


def _is_one_array(interface: Interface) -> bool:
    """Whether an observation's own numbers are the variables, as they come."""
    is_encoded = "image" in interface or "grid_columns" in interface
    return not is_encoded and interface.get("paths", [[]]) == [[]]


def original_action(action: Any, interface: Interface) -> Any:
    """Takes a domain's index or vector, and returns it in the environment's shape and type."""
    if not isinstance(action, int) and np.ndim(action):
        shaped = np.reshape(action, interface.get("action_shape", -1))
        dtype = np.dtype(interface.get("action_dtype", np.float32))
        if dtype.kind != "f":
            shaped = np.rint(shaped).astype(np.int64)
        if "first_action" in interface:
            shaped = shaped + np.asarray(interface["first_action"])
        return np.array(shaped, dtype)
    if grid := interface.get("action_grid"):
        return np.array(np.unravel_index(action, grid), np.int32)
    return int(action) + interface.get("first_action", 0)


def original_actions(actions: np.ndarray, interfaces: Sequence[Interface]) -> Sequence[Any]:
    """Like `original_action` for each. The vectors of one task are converted in one call."""
    if actions.ndim > 1 and len(set(map(id, interfaces))) == 1:
        shape = interfaces[0].get("action_shape", [-1])
        if len(shape):  # A row of scalars would be no array.
            return list(
                original_action(actions, {**interfaces[0], "action_shape": (len(actions), *shape)})
            )
    return list(map(original_action, actions if actions.ndim > 1 else actions.tolist(), interfaces))


def domain_actions(task: Any, originals: Any) -> np.ndarray:
    """Inverts `original_action` for each of an episode's actions. Continuous ones are clipped."""
    spec = task.spec
    count = len(task.domain.actions)
    grid = spec.interface.get("action_grid")
    if grid and np.ndim(originals[0]):
        indices = _whole_actions(_numbers(originals, len(grid)), grid, originals)
        return np.ravel_multi_index(tuple(indices.T), grid).astype(np.int32)
    has_parts = spec.action_bounds or spec.action_choices
    actions = _numbers(originals, count if has_parts else None)
    actions = actions - np.ravel(spec.interface.get("first_action", 0))
    if not spec.action_bounds:
        return _whole_actions(actions, spec.action_choices or count, originals)
    if not np.isfinite(actions).all():
        raise InputError("an action is NaN or infinite")
    return np.clip(actions, *spec.action_bounds).astype(np.float32)


def _numbers(originals: Any, parts: int | None) -> np.ndarray:
    """Returns [steps, parts], or [steps] if an action has no parts."""
    try:
        shape = (len(originals), parts) if parts else (len(originals),)
        return np.asarray(originals, float).reshape(shape)
    except (TypeError, ValueError):
        expected = f"{parts} numbers" if parts else "a number"
        raise InputError(f"each action should be {expected}") from None


def _whole_actions(actions: np.ndarray, sizes: int | Sequence[int], originals: Any) -> np.ndarray:
    wrong = (actions != np.rint(actions)) | (actions < 0) | (actions >= np.asarray(sizes))
    if wrong.any():
        step = np.argwhere(wrong)[0, 0]
        raise InputError(f"the task has no action {originals[step]}, which is in step {step + 1}")
    return actions.astype(np.int32)


def follow(value: Any, path: Sequence[str | int]) -> Any:
    """Returns the part of a nested value that a path of keys, indices and fields leads to."""
    for key in path:
        if type(value) is dict:  # The usual case, which is spared the slow test for a Mapping.
            value = value[key]
            continue
        is_field = isinstance(key, str) and not isinstance(value, Mapping) and hasattr(value, key)
        value = getattr(value, str(key)) if is_field else value[key]
    return value


def typical_range(bounds: Bounds) -> Bounds:
    """Returns finite bounds, within the given ones, in which to try actions at first.

    Where a side is open, that is the range of width 2 that is nearest to 0.
    """
    low, high = (np.asarray(bound, np.float64) for bound in bounds)
    is_open = high - low >= _ENDLESS_WIDTH
    centre = np.clip(0, low + 1, high - 1)
    return np.where(is_open, centre - 1, low), np.where(is_open, centre + 1, high)


def origin_of(bounds: Bounds) -> np.ndarray:
    """Returns the number from which a domain counts each entry of an action of a Box.

    A domain's actions are float32, which cannot tell apart the float64 actions from 1e9 to 1e9 + 1.
    Such an entry counts from its lower bound, and every other entry from 0.
    """
    low, high = bounds
    width = high.astype(np.float64) - low
    is_far = abs(low.astype(np.float64)) > _FAR_WIDTHS * width
    return np.where(is_far & (not np.can_cast(low.dtype, np.float32)), low, 0)


def float32_within(bounds: Bounds) -> Bounds:
    """Rounds inwards, so that a clipped action is within the bounds in their own type too."""
    low, high = bounds
    with np.errstate(over="ignore"):
        least = low.astype(np.float32)
        greatest = high.astype(np.float32)
        return (
            np.where(least < low, np.nextafter(least, np.float32(np.inf)), least),
            np.where(greatest > high, np.nextafter(greatest, np.float32(-np.inf)), greatest),
        )
