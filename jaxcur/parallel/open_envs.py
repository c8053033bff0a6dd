"""Closes the environments that are kept for reuse, when this process has no more work for them."""

import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

_open: dict[int, Any] = {}
_lock = threading.RLock()
_jobs = 0  # Under way in this process. A Dask worker may have several, which share environments.


def add(env: Any) -> None:
    """Records an environment as open, so that it is closed after the last job."""
    _register_hooks()
    _open[id(env)] = env


def is_open(env: Any) -> bool:
    """Whether an environment was added, and has not been closed since."""
    return id(env) in _open


def close(env: Any) -> None:
    """Closes an environment that was added, unless it is closed already."""
    if _open.pop(id(env), None) is not None:
        env.close()


def close_all() -> None:
    """Closes every environment that is open."""
    with _lock:
        for env in list(_open.values()):
            # The user's code must neither keep the others open, nor hide why a job has ended.
            with contextlib.suppress(Exception):
                close(env)


@contextlib.contextmanager
def closed_afterwards() -> Iterator[None]:
    """Encloses a job. When the last job ends, even by an error, all environments are closed."""
    global _jobs
    with _lock:
        _jobs += 1
    try:
        yield
    finally:
        with _lock:
            _jobs -= 1
            if not _jobs:
                close_all()


@functools.cache
def _register_hooks() -> None:
    """Has the environments closed at exit, by this process and by none of its forks."""
    atexit.register(close_all)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_open.clear)
