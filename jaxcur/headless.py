"""Keeps the libraries that environments draw with quiet on a machine without sound or a display.

`pygame.init()` opens a sound card and a display even to draw off screen. ALSA and Wayland then
complain from C, where no filter reaches, so SDL is given drivers that open nothing.
"""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterator

# GLFW warns that it has no display, and pygame of its own imports and fonts.
_NOISY_MODULES = ("glfw", "pygame", "pygame.pkgdata", "pygame.sysfont")
_NO_GREETING = {"PYGAME_HIDE_SUPPORT_PROMPT": "hide"}  # As importing Gymnasium sets it.
_is_quiet = False


def has_display() -> bool:
    """Whether a window could be opened."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def _drivers() -> dict[str, str]:
    """Returns SDL's variables, except those that the user has set."""
    names = ["SDL_AUDIODRIVER"] if has_display() else ["SDL_AUDIODRIVER", "SDL_VIDEODRIVER"]
    return {name: "dummy" for name in names if name not in os.environ}


def quiet_variables() -> dict[str, str]:
    """Returns the environment variables that keep a new process quiet."""
    # Of two filters that match, the later one counts.
    filters = [*(f"ignore:::{name}" for name in _NOISY_MODULES), os.environ.get("PYTHONWARNINGS")]
    return _drivers() | _NO_GREETING | {"PYTHONWARNINGS": ",".join(filter(None, filters))}


@contextlib.contextmanager
def quiet_media() -> Iterator[None]:
    """Keeps this process quiet. Afterwards, the user's own pygame has its sound again."""
    global _is_quiet
    if _is_quiet:
        yield
        return
    os.environ.update(_NO_GREETING | dict(os.environ))
    # Only C is to see the drivers. A variable in `os.environ` that an environment's code names is
    # part of that code's fingerprint, which has to be the same under a command and under Python.
    for name, driver in (drivers := _drivers()).items():
        os.putenv(name, driver)
    _is_quiet = True
    try:
        with warnings.catch_warnings():
            for name in _NOISY_MODULES:
                warnings.filterwarnings("ignore", module=rf"{re.escape(name)}\Z")
            yield
    finally:
        _is_quiet = False
        for name in drivers.keys() - os.environ.keys():
            os.unsetenv(name)
