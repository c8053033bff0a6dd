"""Watches the data that a user's code can reach from anywhere in a process.

That is its globals, class attributes, closures and default arguments. Another process has only a
copy of them, so it neither sees a later change nor passes one on.
"""

import contextlib
import io
import logging
import sys
import types
from collections.abc import Iterator
from typing import Any

from jaxcur.storage.fingerprint import digest_of_data
from jaxcur.storage.libraries import is_users
from jaxcur.storage.walker import survey


def reachable(roots: object, kinds: tuple[type, ...]) -> list[Any]:
    """Returns the objects of these `kinds` that are in `roots`, or that their code can read."""
    return survey(roots, kinds).found


class SharedState:
    """Notices any later change to the data in `roots`, or to data that their code can read."""

    def __init__(self, roots: object) -> None:
        surveyed = survey(roots, (types.FunctionType, type, io.IOBase, logging.Logger))
        found = surveyed.found
        self._roots = roots
        self._global_names = list(surveyed.reached)
        self._functions = [
            function
            for function in found
            if isinstance(function, types.FunctionType)
            and is_users(function.__globals__.get("__name__"))
        ]
        self._classes = [
            kind for kind in found if isinstance(kind, type) and is_users(kind.__module__)
        ]
        self._hides_writes = bool(surveyed.doubts) or any(map(_is_output, found))
        self._first = self._digest()

    def may_have_changed(self) -> bool:
        """Whether the data has changed, or includes something like an open file that hides it."""
        return self._hides_writes or self._digest() != self._first

    def _digest(self) -> bytes:
        data = [
            self._roots,
            [_global(module, name) for module, name in self._global_names],
            [list(_function_data(function)) for function in self._functions],
            [_class_data(kind) for kind in self._classes],
        ]
        return digest_of_data(data)


def _global(module: str, name: str) -> object:
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def _function_data(function: types.FunctionType) -> Iterator[object]:
    """Yields a function's defaults and attributes, the globals that it names, and its closure."""
    yield function.__defaults__, function.__kwdefaults__, vars(function)
    # A function that came by pickle has globals of its own, which are in no module.
    yield [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The cell is empty.
            yield cell.cell_contents


def _class_data(kind: type) -> dict[str, object]:
    """Returns a class's attributes, without the caches that Python and `pickle` keep there."""
    return {
        name: value for name, value in vars(kind).items() if not name.startswith(("__", "_abc_"))
    }


def _is_output(value: object) -> bool:
    """Whether the value is an open file or an active logger, which a worker would not share.

    The standard streams do not count, since a worker has those too.
    """
    if isinstance(value, logging.Logger):
        return value.hasHandlers() and value.isEnabledFor(logging.INFO)
    return isinstance(value, io.IOBase) and value not in (sys.stdout, sys.stderr)
