"""Reads and sets attributes by paths such as "model.opt.gravity[2]", and what MuJoCo derives."""

import functools
import importlib
import re
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxcur.errors import InputError, located, unknown

_PART = re.compile(r"(?:^|\.)([A-Za-z_]\w*)|\[\s*((?:-?\d*\s*:?\s*-?\d*\s*,?\s*)+)\]")
# MuJoCo's manual calls these unsafe to change: its collision structures would not follow.
_COMPILED_IN = re.compile(r"model\.geom_(pos|quat|size|rbound|aabb)\b")
_inertia_per_mass: weakref.WeakKeyDictionary[Any, np.ndarray] = weakref.WeakKeyDictionary()


def is_nested(path: str) -> bool:
    return not path.isidentifier()


def with_paths(env: Any, values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `model.opt.timestep = 0.01` as tables within tables."""
    for name, value in values.items():
        own = read(env, prefix + name)
        if isinstance(value, Mapping) and not isinstance(own, Mapping | None):
            yield from with_paths(env, value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


@functools.lru_cache(maxsize=1024)  # A task that varies asks at each reset.
def _parts(path: str) -> list[Any]:
    """Returns names, and tuples of indices."""

    def index(text: str) -> int | slice:
        ends = [int(end) if end.strip() else None for end in text.split(":")]
        return slice(*ends) if ends[1:] else int(text)

    try:
        if not path or _PART.sub("", path):
            raise ValueError
        return [name or tuple(map(index, own.split(","))) for name, own in _PART.findall(path)]
    except ValueError:
        raise InputError(f"{path!r} is no path such as model.opt.gravity[2]") from None


def _child(owner: Any, part: Any) -> Any:
    if isinstance(part, tuple):
        try:
            return owner[part if part[1:] else part[0]]
        except (IndexError, KeyError, TypeError) as error:
            raise InputError(f"{list(part)} is no index there: {error}") from None
    if isinstance(owner, Mapping) and part in owner:
        return owner[part]
    if not hasattr(owner, part):
        names = owner if isinstance(owner, Mapping) else dir(owner)
        raise unknown("attribute", part, [str(name) for name in names if str(name)[0] != "_"])
    return getattr(owner, part)


def read(env: Any, path: str) -> Any:
    for part in _parts(path):
        env = _child(env, part)
    return env.copy() if isinstance(env, np.ndarray) else env


def _write(env: Any, path: str, value: Any) -> None:
    *outer, last = _parts(path)
    for part in outer:
        env = _child(env, part)
    own = _child(env, last)
    try:
        if (
            isinstance(own, np.ndarray | np.integer)
            and own.dtype.kind in "iu"
            and np.mod(value, 1).any()
        ):
            raise ValueError("it holds whole numbers")
        if isinstance(own, np.ndarray):  # A simulator may hold the same memory.
            own[...] = value
        elif isinstance(last, tuple):
            env[last if last[1:] else last[0]] = value
        elif isinstance(env, dict):
            env[last] = value
        else:
            setattr(env, last, value)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"it cannot be set to {value!r:.40}: {error}") from None


def write_nested(env: Any, values: Mapping[str, Any]) -> None:
    """Takes the unwrapped environment, which has to be reset afterwards."""
    model = getattr(env, "model", None)
    in_mujoco = type(model).__module__.startswith("mujoco")
    paths = [path for path in values if in_mujoco and path.startswith("model.")]
    # A body keeps its shape, so its inertia follows its mass, unless that is given too.
    fields = {_parts(path)[1] for path in paths}
    scales_inertia = "body_mass" in fields and "body_inertia" not in fields
    if scales_inertia and env not in _inertia_per_mass:
        _inertia_per_mass[env] = env.model.body_inertia / env.model.body_mass.clip(1e-30)[:, None]
    for path, value in values.items():
        with located(f"attributes.{path}"):
            if in_mujoco and _COMPILED_IN.match(path):
                raise InputError("MuJoCo cannot change that in a compiled model; vary its xml_file")
            _write(env, path, value)
    if scales_inertia:
        env.model.body_inertia[:] = _inertia_per_mass[env] * env.model.body_mass[:, None]
    if paths:
        importlib.import_module("mujoco").mj_setConst(model, env.data)
