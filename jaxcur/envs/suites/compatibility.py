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
        self._library = library
        self._members = members

    def __getattr__(self, name: str) -> Any:
        if name in self._members:
            return self._members[name]
        return getattr(self._library, name)


def _clip(*arguments: Any, **keywords: Any) -> jax.Array:
    return jnp.clip(*arguments, **{name.removeprefix("a_"): x for name, x in keywords.items()})


def allow_old_clip(module_name: str) -> None:
    """JAX 0.10 has removed `clip`'s `a_min` and `a_max`.

    Brax's fluids use them, as do Playground's LeapCubeReorient and PandaRobotiqPushCube.
    """
    module: Any = sys.modules[module_name]
    if getattr(module, "jp", None) is jnp:
        module.jp = _Overlay(jnp, clip=_clip)


def repair_playgrounds_reacher() -> None:
    """Playground's Reacher compares versions as text, so MuJoCo 3.10 seems older than 3.3."""
    reacher: Any = sys.modules.get("mujoco_playground._src.dm_control_suite.reacher")
    if reacher:
        reacher.mujoco = _Overlay(importlib.import_module("mujoco"), __version__="3.3.0")
