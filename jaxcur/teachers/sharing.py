"""Keeps a teacher one, however many processes have a copy of it.

A copy, by pickle or by fork, knows its original's process and the address of a local socket there,
at which a manager in a thread answers for the original.
"""

import functools
import inspect
import itertools
import multiprocessing
import os
import platform
import secrets
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from multiprocessing import managers
from typing import Any, TypeVar, cast

from jaxcur.errors import InputError, TrainingError

_Method = TypeVar("_Method", bound=Callable[..., Any])
_VECTOR_WORKERS = ("gymnasium.vector.", "stable_baselines3.common.vec_env.")
_ALONE = "For a separate teacher there, use `save` and `Teacher.load`"
_teachers: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_copied: dict[str, Any] = {}  # These stay alive, since a worker may need them at any later time.
_addresses: dict[int, Any] = {}  # By the id of the process that listens there.
_starting = threading.Lock()


class _Manager(managers.BaseManager):
    """Only processes with the parent's `authkey`, which its workers inherit, can connect."""


class _Originals:
    def call(self, key: str, method: str, positional: Any, named: Any) -> Any:
        return getattr(_copied[key], method)(*positional, **named)


_Manager.register("originals", _Originals)


class Home:
    """Where the original of a teacher is.

    Attributes:
      refusal: Why this copy can neither reach its original nor stand in for it.
    """

    def __init__(self, teacher: object) -> None:
        self.process, self._host, self._key = os.getpid(), platform.node(), secrets.token_hex(8)
        self._address, self.refusal = None, ""
        _teachers[self._key] = teacher
        # A new worker runs the main module's top level again.
        if getattr(multiprocessing.current_process(), "_inheriting", False):
            self.refusal = (
                "this teacher was made when a worker imported its module, so that worker alone "
                "would use it; make it in the main process, and pass it to the worker"
            )

    @property
    def is_here(self) -> bool:
        return self.process == os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        if self.is_here:
            _copied[self._key], self._address = _teachers[self._key], _listen()
        return vars(self) | {"_address": self._address or _addresses.get(self.process)}

    def original(self) -> Any:
        """Returns the teacher if it is in this process, and otherwise None."""
        return _teachers.get(self._key) if self.is_here else None

    def of_copy(self, teacher: object) -> "Home":
        """An unpickled teacher is a separate one, unless this process works for its original's."""
        import psutil

        is_local = self._host == platform.node()
        if is_local and self.process in (each.pid for each in psutil.Process().parents()):
            return self
        may_be_alive = not is_local or (psutil.pid_exists(self.process) and not self.is_here)
        home = Home(teacher)
        if may_be_alive and multiprocessing.parent_process():
            home.refusal = self._out_of_reach
        return home

    @property
    def _out_of_reach(self) -> str:
        return (
            f"this is a copy of a teacher in process {self.process} on {self._host}, which would "
            f"not hear of its results; only multiprocessing's workers can share one. {_ALONE}"
        )

    def ask(self, method: str, positional: Any, named: Any) -> Any:
        try:
            originals = _connection(self._address or _addresses[self.process], os.getpid())
            return originals.call(self._key, method, positional, named)
        except multiprocessing.AuthenticationError:
            raise InputError(self._out_of_reach) from None
        except (EOFError, OSError):
            raise TrainingError("the teacher's process has ended") from None


def in_original(method: _Method) -> _Method:
    """Makes a teacher's method run in the process of its original."""

    @functools.wraps(method)
    def call(teacher: Any, *positional: Any, **named: Any) -> Any:
        if teacher.home.is_here:
            return method(teacher, *positional, **named)
        return teacher.home.ask(method.__name__, positional, named)

    return cast(_Method, call)


def in_vector_worker() -> bool:
    target = getattr(multiprocessing.current_process(), "_target", None)
    return str(getattr(target, "__module__", "")).startswith(_VECTOR_WORKERS)


def is_copied_as_a_part(memo: dict[int, Any]) -> bool:
    """For `__deepcopy__`: whether a teacher is copied with something that holds it.

    A list, a dictionary or an object is in the `memo` before its parts are copied. A tuple is not,
    and `dataclasses.asdict` and Gymnasium copy the parts one by one, so the callers tell of those.
    """
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    modules = (str(frame.f_globals.get("__name__")) for frame in frames)
    callers = itertools.dropwhile(lambda name: name.startswith("jaxcur.teachers."), modules)
    _, caller = next(callers, ""), next(callers, "")  # The first is `copy.deepcopy`.
    return bool(memo) or caller.partition(".")[0] in ("copy", "dataclasses", "gymnasium")


@functools.cache
def _connection(address: Any, process: int) -> Any:
    """A forked process needs its own."""
    manager: Any = _Manager(address)
    manager.connect()
    return manager.originals()


def _listen() -> Any:
    with _starting:
        if os.getpid() not in _addresses:
            # Linux has sockets without a file, whose path could be too long.
            name = f"\0jaxcur-{secrets.token_hex(16)}" if sys.platform == "linux" else None
            server = _Manager(name).get_server()
            _addresses[os.getpid()] = server.address
            threading.Thread(target=server.serve_forever, daemon=True).start()
    return _addresses[os.getpid()]


def _before_fork() -> None:
    if own := {key: each for key, each in _teachers.items() if each.home.is_here}:
        _copied.update(own)
        _listen()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
