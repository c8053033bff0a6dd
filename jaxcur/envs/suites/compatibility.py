"""Lets the suites' modules run with a JAX and a MuJoCo that are newer than they are.

Each repair replaces a library's name within one module, so no other code sees it.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp


class _Overlay:
    """A library with some of its members replaced."""

    def __init__(self, library: ModuleType, **members: Any) -> None:
        vars(self).update(members, _library=library)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, name)


def _clip(*arguments: Any, **keywords: Any) -> jax.Array:
    return jnp.clip(*arguments, **{name.removeprefix("a_"): x for name, x in keywords.items()})


def allow_old_clip(module_name: str) -> None:
    """JAX 0.10 has removed `clip`'s `a_min` and `a_max`.

    Brax's fluids use them, as do Playground's LeapCubeReorient and PandaRobotiqPushCube.
    """
    names = vars(sys.modules[module_name])
    if names.get("jp") is jnp:
        names["jp"] = _Overlay(jnp, clip=_clip)


def repair_playgrounds_reacher() -> None:
    """It compares versions as text, and so takes MuJoCo 3.10 to be older than 3.3."""
    if reacher := sys.modules.get("mujoco_playground._src.dm_control_suite.reacher"):
        vars(reacher)["mujoco"] = _Overlay(importlib.import_module("mujoco"), __version__="3.3.0")
