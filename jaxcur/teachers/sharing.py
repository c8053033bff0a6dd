"""Lets environments in child processes use a teacher that stays in the process that made it.

A child gets a copy of the teacher, by pickle or by fork. The copy holds the address of a private
local socket, at which a thread of the parent answers for the original.
"""

import contextlib
import multiprocessing
import os
import sys
import threading
import weakref
from multiprocessing import connection, context
from typing import Any

from jaxcur.errors import InputError, TrainingError

_VECTOR_WORKERS = ("gymnasium.vector.", "stable_baselines3.common.vec_env.")
_teachers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_address: dict[int, Any] = {}  # By the id of the process that listens there.


class Home:
    """Where the original of a teacher is. A pickle that is not for a child process has none."""

    def __init__(self, teacher: object) -> None:
        self.process, self._key, self._address = os.getpid(), id(teacher), None
        _teachers[self._key] = teacher

    @property
    def is_here(self) -> bool:
        return self.process == os.getpid()

    def for_child(self) -> "Home | None":
        if context.get_spawning_popen() is None:
            return None
        if self.is_here:
            self._address = _listen()
        return self

    def connect(self) -> "Remote":
        address = self._address or _address.get(self.process)
        if address is None:
            raise InputError("import gymnasium before starting the processes that share a teacher")
        return Remote(address, self._key)


class Remote:
    """Calls a method of the original teacher."""

    def __init__(self, address: Any, key: int) -> None:
        self._key = key
        self._connection = connection.Client(
            address, authkey=multiprocessing.current_process().authkey
        )

    def __call__(self, method: str, *arguments: Any) -> Any:
        try:
            self._connection.send((self._key, method, arguments))
            answer = self._connection.recv()
        except (EOFError, OSError):
            raise TrainingError("the teacher's process has ended") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._connection.close()


def in_vector_worker() -> bool:
    target = getattr(multiprocessing.current_process(), "_target", None)
    return str(getattr(target, "__module__", "")).startswith(_VECTOR_WORKERS)


def _listen() -> Any:
    if os.getpid() not in _address:
        key = multiprocessing.current_process().authkey
        listener = connection.Listener(backlog=1024, authkey=key)
        _address[os.getpid()] = listener.address
        threading.Thread(target=_accept, args=[listener], daemon=True).start()
    return _address[os.getpid()]


def _accept(listener: connection.Listener) -> None:
    while True:
        with contextlib.suppress(EOFError, ConnectionError, multiprocessing.AuthenticationError):
            threading.Thread(target=_answer, args=[listener.accept()], daemon=True).start()


def _answer(child: Any) -> None:
    with child, contextlib.suppress(EOFError, OSError):
        while True:
            key, method, arguments = child.recv()
            try:
                # It stays alive while a child uses it, even if the program drops it.
                teacher = _teachers[key]
                answer = getattr(teacher, method)(*arguments)
            except Exception as error:  # The method may be the user's code.
                answer = (
                    error
                    if isinstance(error, InputError)
                    else TrainingError(f"the teacher raised {error!r}")
                )
            child.send(answer)


def _before_fork() -> None:
    if _teachers and "gymnasium" in sys.modules:
        _listen()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
