"""Finds the domain that an environment's id belongs to."""

import contextlib
import importlib.util
import os
import re
from collections.abc import Collection
from typing import Any

from jaxcur.envs.kinds import domain_named
from jaxcur.errors import InputError, import_extra, unknown
from jaxcur.experiments.names import BUNDLED
from jaxcur.xla.device import is_accelerator

_STEPS, _STEPS_ON_MINIGRID, _STEPS_OF_A_ROBOT_ON_A_CARD = 1_024_000, 10_000_000, 50_000_000
# The package of each domain that has ids, in the order in which they are searched.
_PACKAGES = {
    **{name: name for name in ("minigrid", "gymnasium", "gymnax", "brax", "jumanji", "craftax")},
    **{"xminigrid": "xminigrid", "playground": "mujoco_playground"},
}
# What the ids of a package look like, so that it can be named where it is missing.
_LOOKS = {
    "minigrid": r"MiniGrid-.*",
    "gymnax": r".*-(MinAtar|bsuite|misc)",
    "craftax": r"Craftax-.*",
    "xminigrid": r"XLand-.*",
    "gymnasium": r"[\w.]+:.+|(BabyAI-|Fetch|PointMaze_|AntMaze_|Hand|Adroit|Franka).*-v\d+",
}


def document_for_id(source: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Returns the experiment file that an id stands for, or None if this is no id."""
    if not isinstance(source, str) or os.path.isfile(source) or source.endswith(".toml"):
        return None
    if source.strip().lower().replace("_", "-") in BUNDLED:
        return None
    domain, env = _found(source.strip())
    steps, name = _STEPS, env.rpartition(":")[2]
    if domain == "minigrid":
        from jaxcur.envs.minigrid.original import registered_id

        steps, name = _STEPS_ON_MINIGRID, registered_id(env).removeprefix("MiniGrid-")
    if domain in ("brax", "playground") and is_accelerator():
        steps = _STEPS_OF_A_ROBOT_ON_A_CARD
    tables = {"agent": {"kind": "ppo"}, "tasks": [{"name": name, "env": env}]}
    return {"domain": domain, "final": name, "total_steps": steps, **tables}


def _found(typed: str) -> tuple[str, str]:
    prefix, _, rest = typed.partition("/")
    if rest and prefix.lower() in _PACKAGES:
        return prefix.lower(), rest
    for domain, pattern in _LOOKS.items():
        if re.fullmatch(pattern, typed):
            return domain, typed
    known = list(BUNDLED)
    for domain in (name for name in _PACKAGES if importlib.util.find_spec(_PACKAGES[name])):
        ids = _ids(domain)
        if any(typed in (each, each.rpartition("-v")[0]) for each in ids):
            is_bare = domain not in ("minigrid", "gymnasium") and typed not in ids
            return domain, max(
                each for each in ids if each.startswith(f"{typed}-v")
            ) if is_bare else typed
        known += ids
    if re.fullmatch(r".+-v\d+", typed):
        import_extra("gymnasium", "gymnasium")
    error = str(unknown("experiment", typed, known))
    if "did you mean" not in error:
        error = (
            f"{unknown('experiment', typed, BUNDLED)}, or name an environment as module:ID or as "
            f"DOMAIN/ID, with one of {', '.join(_PACKAGES)}"
        )
    raise InputError(f"no such file, and {error}")


def _ids(domain: str) -> Collection[str]:
    with contextlib.suppress(InputError):  # One that is broken must not hide the others.
        if domain == "minigrid":
            import_extra("minigrid", "minigrid")
            ids = (each for each in _ids("gymnasium") if each.startswith("MiniGrid-"))
            return [each.removeprefix("MiniGrid-") for each in ids]
        if domain == "gymnasium":
            return list(import_extra("gymnasium", "gymnasium").registry)
        if domain == "gymnax":
            return import_extra("gymnax", "gymnax").registered_envs
        owner: Any = domain_named(domain)
        return owner.__self__.ids()
    return ()
