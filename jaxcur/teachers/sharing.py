"""Lets threads and worker processes use one object, however many copies of it they hold.

A copy, by pickle or by fork, knows its original's process and the address of a local socket there,
at which a manager in a thread answers for the original.
"""

import contextlib
import dataclasses
import functools
import multiprocessing
import os
import platform
import secrets
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing import managers
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar

from jaxcur.errors import InputError, TrainingError


class _Copyable(Protocol):
    def snapshot(self) -> Self: ...


_Value = TypeVar("_Value", bound=_Copyable)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_VECTOR_WORKERS = ("gymnasium.vector.", "stable_baselines3.common.vec_env.")
_MADE_ON_IMPORT = (
    "this teacher was made when a worker imported its module, so that worker alone "
    "would use it; make it in the main process, and pass it to the worker"
)
_originals: "weakref.WeakValueDictionary[str, Shared[Any]]" = weakref.WeakValueDictionary()
# The originals that have been copied stay alive, since a worker may need them at any later time.
_served: "dict[str, Shared[Any]]" = {}
_addresses: dict[int, Any] = {}  # By the id of the process that listens there.
_starting = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Home:
    """Where an original is."""

    host: str
    process: int
    key: str  # Among the originals of that process.
    address: Any = None  # Of the socket. A forked process finds the address in `_addresses`.

    @property
    def is_here(self) -> bool:
        """Whether this is the original's process."""
        return self.process == os.getpid()

    def original(self) -> "Shared[Any] | None":
        """Returns the original if it is in this process, and otherwise None."""
        return _originals.get(self.key) if self.is_here else None

    def out_of_reach(self) -> str:
        """Returns the message for a copy that may not connect to this home."""
        return (
            f"this is a copy of a teacher in process {self.process} on {self.host}, which would "
            "not hear of its results; only multiprocessing's workers can share one. For a separate "
            "teacher there, use `save` and `Teacher.load`"
        )


class Shared(Generic[_Value]):
    """Holds a plain object, and runs every call on the original of that object, one at a time.

    Args:
      value: The object. Only `call` and `access` may touch the object afterwards.
      home: Where the original is, if `value` is a worker's copy. By default `value` is original.
      refusal: Why `value` is a stray copy, which can neither reach its original nor replace it.
    """

    def __init__(self, value: _Value, home: Home | None = None, refusal: str = "") -> None:
        self._value = value
        self._lock = threading.RLock()
        self._refusal = refusal
        self.home = home or Home(platform.node(), os.getpid(), secrets.token_hex(8))
        if home is None:
            _originals[self.home.key] = self
            _serve_forked_workers()
            # A new worker runs the main module's top level again.
            if not refusal and getattr(multiprocessing.current_process(), "_inheriting", False):
                self._refusal = _MADE_ON_IMPORT

    def call(
        self,
        method: Callable[Concatenate[_Value, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Runs a method of the object's class on the original, and returns the result.

        Raises:
          InputError: If this is a stray copy.
          TrainingError: If the original's process has ended.
        """
        if self._refusal:
            raise InputError(self._refusal)
        if not self.home.is_here:
            return self._ask("call", method, args, kwargs)
        with self._lock:
            return method(self._value, *args, **kwargs)

    def access(
        self,
        method: Callable[Concatenate[_Value, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Like `call`, but a stray copy answers for itself, so that it can be shown and saved."""
        if not self.home.is_here:
            return self._ask("access", method, args, kwargs)
        with self._lock:
            return method(self._value, *args, **kwargs)

    def _ask(
        self, kind: str, method: Callable[..., _Result], args: tuple[Any, ...], kwargs: Any
    ) -> _Result:
        """Has the original's process run its own `call` or `access`, as `kind` says."""
        try:
            server = _connection(self.home.address or _addresses[self.home.process], os.getpid())
            return server.answer(self.home.key, kind, method, args, kwargs)
        except multiprocessing.AuthenticationError:
            raise InputError(self.home.out_of_reach()) from None
        except (EOFError, OSError):
            raise TrainingError("the teacher's process has ended") from None

    def _snapshot(self) -> _Value:
        # A forked process may have inherited the lock from a thread that does not exist there.
        with self._lock if self.home.is_here else contextlib.nullcontext():
            return self._value.snapshot()

    def separated(self) -> "Shared[_Value]":
        """Returns a new original with the same state. A worker gets another copy instead."""
        return _reopened(self._snapshot(), self.home)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.home.is_here:
            _served[self.home.key] = self
            address = _listen()
        else:
            address = self.home.address or _addresses.get(self.home.process)
        return _reopened, (self._snapshot(), dataclasses.replace(self.home, address=address))


def _reopened(value: _Value, home: Home) -> Shared[_Value]:
    """Makes a copy a new original, unless this process works for the process of its original."""
    import psutil

    is_local = home.host == platform.node()
    if is_local and home.process in (parent.pid for parent in psutil.Process().parents()):
        return Shared(value, home)
    may_be_alive = not is_local or (psutil.pid_exists(home.process) and not home.is_here)
    if may_be_alive and multiprocessing.parent_process():
        return Shared(value, refusal=home.out_of_reach())
    return Shared(value)


def in_vector_worker() -> bool:
    """Returns whether this process runs an environment for Gymnasium or Stable-Baselines3."""
    target = getattr(multiprocessing.current_process(), "_target", None)
    return str(getattr(target, "__module__", "")).startswith(_VECTOR_WORKERS)


class _Server:
    """Answers the copies, in the process of the originals."""

    def answer(self, key: str, kind: str, method: Any, args: Any, kwargs: Any) -> Any:
        return getattr(_served[key], kind)(method, *args, **kwargs)


class _Manager(managers.BaseManager):
    """Serves an original to its copies in other processes.

    Only processes with the parent's `authkey`, which its workers inherit, can connect.
    """


_Manager.register("server", _Server)


@functools.cache
def _connection(address: Any, process: int) -> Any:
    """Connects to a `_Server`. `process` is in the cache's key, since a fork has to reconnect."""
    manager: Any = _Manager(address)
    manager.connect()
    return manager.server()


def _listen() -> Any:
    """Starts this process's server if it has none, and returns the server's address."""
    with _starting:
        if os.getpid() not in _addresses:
            # Linux has sockets without a file, whose path could be too long.
            name = f"\0jaxcur-{secrets.token_hex(16)}" if sys.platform == "linux" else None
            server = _Manager(name).get_server()
            _addresses[os.getpid()] = server.address
            threading.Thread(target=server.serve_forever, daemon=True).start()
    return _addresses[os.getpid()]


@functools.cache
def _serve_forked_workers() -> None:
    """Registers a fork hook, once. A fork copies an original without calling any of its methods."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork)


def _before_fork() -> None:
    if local := {key: shared for key, shared in _originals.items() if shared.home.is_here}:
        _served.update(local)
        _listen()
