"""Lets environments in child processes use a teacher that stays in the process that made it.

A child gets a copy of the teacher, by pickle or by fork. The copy holds the address of a private
local socket, at which a manager in a thread of the parent answers for the original.
"""

import multiprocessing
import os
import sys
import threading
import weakref
from multiprocessing import context, managers
from typing import Any

from jaxcur.errors import InputError

_VECTOR_WORKERS = ("gymnasium.vector.", "stable_baselines3.common.vec_env.")
_teachers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_address: dict[int, Any] = {}  # By the id of the process that listens there.


class _TeacherManager(managers.BaseManager):
    """Only processes with the parent's `authkey`, which its children inherit, can connect."""


_TeacherManager.register(
    "teacher", _teachers.__getitem__, exposed=("propose", "task_for_seed", "update_episode")
)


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

    def connect(self) -> Any:
        """Returns a proxy, whose methods are those of the original."""
        address = self._address or _address.get(self.process)
        if address is None:
            raise InputError("import gymnasium before starting the processes that share a teacher")
        manager: Any = _TeacherManager(address)
        manager.connect()
        return manager.teacher(self._key)


def in_vector_worker() -> bool:
    target = getattr(multiprocessing.current_process(), "_target", None)
    return str(getattr(target, "__module__", "")).startswith(_VECTOR_WORKERS)


def _listen() -> Any:
    if os.getpid() not in _address:
        server = _TeacherManager().get_server()
        _address[os.getpid()] = server.address
        threading.Thread(target=server.serve_forever, daemon=True).start()
    return _address[os.getpid()]


def _before_fork() -> None:
    if _teachers and "gymnasium" in sys.modules:
        _listen()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
