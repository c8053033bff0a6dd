"""Saves the state of a Python environment with its wrappers, and tests that in lockstep.

A copy will not do: that of an `EzPickle`, as in MuJoCo and Box2D, is a new environment.
"""

import contextlib
import copy
import io
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence

from jaxcur.envs.gymnasium.probe import random_action
from jaxcur.envs.gymnasium.wrappers import restore_attribute

_SEEDS = 3
_STEPS_BEFORE = 25
_STEPS_AFTER = 25
_CONSTANT = gymnasium.Space, EnvSpec, types.ModuleType, types.FunctionType, types.MethodType
_CONSTANT_NAMES = ("_ezpickle_args", "_ezpickle_kwargs", "_saved_kwargs", "metadata")


def _holders(env: Any) -> list[Any]:
    """Returns the wrappers, the environment, and any environments that it has as attributes."""
    found = [env]
    for holder in found:
        inner = (x for x in vars(holder).values() if isinstance(x, gymnasium.Env))
        found += {id(x): x for x in inner if all(x is not known for known in found)}.values()
    return found


def _is_mujoco(value: object, kind: str) -> bool:
    return "mujoco" in sys.modules and isinstance(value, getattr(sys.modules["mujoco"], kind))


class _SnapshotPickler(pickle.Pickler):
    """Pickles each of the `holders` as its index, which then means the loader's own holder."""

    def __init__(self, file: io.BytesIO, holders: list[Any]) -> None:
        super().__init__(file)
        self._indices = {id(holder): index for index, holder in enumerate(holders)}

    def persistent_id(self, value: object) -> int | None:
        return self._indices.get(id(value))


class Snapshots:
    """A snapshot fits any environment that is made alike and was reset with the same seed.

    It has each attribute that can be pickled, and MuJoCo's state. With `own_methods`, the
    environment's `get_state` stands for its attributes. Snapshots are never written to a file.
    """

    def __init__(self, *, own_methods: bool) -> None:
        self._own_methods = own_methods
        self.description = "its get_state and set_state" if own_methods else "snapshots"
        self._is_state: dict[tuple[int, str, type], bool] = {}

    def _attributes(self, holders: list[Any]) -> Iterator[tuple[int, str, Any]]:
        """Yields the holder's index, the name and the value of each attribute that is saved."""
        for index, holder in enumerate(holders):
            has_own = self._own_methods and not isinstance(holder, gymnasium.Wrapper)
            for name, value in vars(holder).items():
                if (key := (index, name, type(value))) not in self._is_state:
                    is_wanted = name == "_np_random" if has_own else name not in _CONSTANT_NAMES
                    self._is_state[key] = is_wanted and _can_be_saved(value, holders)
                if self._is_state[key]:
                    yield index, name, value

    def take(self, env: Any, attached: Any = None) -> bytes:
        """Returns the environment's state as bytes, with any other value that is `attached`."""
        holders = _holders(env)
        values = []
        physics = []
        for index, name, value in self._attributes(holders):
            if _is_mujoco(value, "MjData"):
                physics.append((index, name, _mujoco_state(value)))
            else:
                values.append((index, name, value))
        own_state = env.unwrapped.get_state() if self._own_methods else None
        _SnapshotPickler(file := io.BytesIO(), holders).dump((values, physics, own_state, attached))
        return file.getvalue()

    def restore(self, env: Any, snapshot: bytes) -> Any:
        """Puts the environment into a snapshot's state, and returns the attached value."""
        holders = _holders(env)
        unpickler = pickle.Unpickler(io.BytesIO(snapshot))
        unpickler.persistent_load = holders.__getitem__  # type: ignore[method-assign]
        values, physics, own_state, attached = unpickler.load()
        if self._own_methods:
            env.unwrapped.set_state(own_state)
        for index, name, value in values:
            restore_attribute(holders[index], name, value)
        for index, name, state in physics:
            _set_mujoco_state(getattr(holders[index], name), state)
        return attached


def _can_be_saved(value: object, holders: list[Any]) -> bool:
    if _is_mujoco(value, "MjData"):
        return True
    if isinstance(value, (*_CONSTANT, gymnasium.Env)) or _is_mujoco(value, "MjModel"):
        return False
    try:
        _SnapshotPickler(file := io.BytesIO(), holders).dump(value)
    except Exception:  # Any object may refuse in its own way.
        return False
    # A renderer, for example, holds a whole MuJoCo model.
    return b"mujoco._structs" not in file.getvalue()


# A step leaves these arrays as they were before its last substep, and environments read them.
_DERIVED = ("xpos", "xmat", "xquat", "xipos", "site_xpos", "site_xmat", "geom_xpos", "cfrc_ext")


def _mujoco_state(data: Any) -> list[np.ndarray]:
    import mujoco

    kind = mujoco.mjtState.mjSTATE_INTEGRATION
    state = np.empty(mujoco.mj_stateSize(data.model, kind))
    mujoco.mj_getState(data.model, data, state, kind)
    return [state, *(getattr(data, name) for name in _DERIVED)]


def _set_mujoco_state(data: Any, state: list[np.ndarray]) -> None:
    import mujoco

    mujoco.mj_setState(data.model, data, state[0], mujoco.mjtState.mjSTATE_INTEGRATION)
    for name, values in zip(_DERIVED, state[1:], strict=True):
        getattr(data, name)[:] = values


def sound_snapshots(make: Callable[[], Any]) -> Snapshots | None:
    """Returns a kind of snapshot that is seen to restore the environment exactly, or None."""
    for own_methods in (True, False):
        snapshots = Snapshots(own_methods=own_methods)
        # The environment is the user's code, and may lack those methods.
        with contextlib.suppress(Exception):
            if all(_goes_alike(make, snapshots, seed) for seed in range(_SEEDS)):
                return snapshots
    return None


def _goes_alike(make: Callable[[], Any], snapshots: Snapshots, seed: int) -> bool:
    """Returns whether a used instance, restored to another's state, repeats the other's steps."""
    with contextlib.closing(make()) as first, contextlib.closing(make()) as second:
        saved = []
        for env, steps in [(second, 2 * _STEPS_BEFORE), (first, _STEPS_BEFORE + _STEPS_AFTER)]:
            # Seed a copy, since the space's generator may belong to the user's class.
            space = copy.deepcopy(env.action_space)
            space.seed(seed + steps + (env is first))
            seen = env.reset(seed=seed)[0]
            for _ in range(steps):
                action = random_action(env, seen, space)
                before = snapshots.take(env)
                seen, *outcome = pickle.loads(pickle.dumps(env.step(action)[:4]))
                if env is first:
                    saved.append((before, action, (seen, *outcome)))
                if any(outcome[1:]):
                    break
        snapshots.restore(second, saved[len(saved) // 2][0])
        return all(
            data_equivalence(second.step(action)[:4], outcome, exact=True)
            for _, action, outcome in saved[len(saved) // 2 :]
        )
