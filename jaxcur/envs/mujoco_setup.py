"""MuJoCo's settings for a whole process: how it draws with no display, and how it warns."""

import ctypes.util
import functools
import os
import sys

from jaxcur.headless import has_display

_BACKENDS = {"osmesa": "OSMesa", "egl": "EGL"}
ADVICE = (
    "with no display, MuJoCo needs a library that draws off screen; on Debian or Ubuntu, run "
    "`apt install libosmesa6`, or with a GPU set MUJOCO_GL=egl"
)


def choose_backend() -> bool:
    """Chooses how MuJoCo draws, before it is imported. Returns False if there is no way."""
    if not has_display() and "MUJOCO_GL" not in os.environ:
        found = (name for name, library in _BACKENDS.items() if ctypes.util.find_library(library))
        if (name := next(found, None)) is None:
            return False
        os.environ["MUJOCO_GL"] = name
    return True


def warn_once_in_mujoco() -> None:
    """Makes MuJoCo print each warning once, and not for each of a run's many environments."""
    if (mujoco := sys.modules.get("mujoco")) and not mujoco.get_mju_user_warning():
        mujoco.set_mju_user_warning(_print_once)


@functools.lru_cache(maxsize=256)
def _print_once(warning: str) -> None:
    print(f"MuJoCo: {warning}", file=sys.stderr)
