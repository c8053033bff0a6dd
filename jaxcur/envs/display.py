"""Lets MuJoCo draw where there is no display."""

import ctypes.util
import os
import sys

_BACKENDS = {"osmesa": "OSMesa", "egl": "EGL"}
ADVICE = (
    "with no display, MuJoCo needs a library that draws off screen; on Debian or Ubuntu, run "
    "`apt install libosmesa6`, or with a GPU set MUJOCO_GL=egl"
)


def choose_backend() -> bool:
    """Call it before MuJoCo is imported. Returns false if there is no way to draw."""
    has_display = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if not has_display and "MUJOCO_GL" not in os.environ:
        found = (name for name, library in _BACKENDS.items() if ctypes.util.find_library(library))
        if (name := next(found, None)) is None:
            return False
        os.environ["MUJOCO_GL"] = name
    return True
