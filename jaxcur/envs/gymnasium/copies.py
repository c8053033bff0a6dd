"""Gives an environment its own copy of what it would otherwise share with other instances."""

import contextlib
import copy
import io
import pickle
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing.managers import BaseProxy
from typing import Any

import numpy as np

from jaxcur.envs.gymnasium import generators
from jaxcur.envs.gymnasium.attributes import object_at, path_parts
from jaxcur.errors import InputError, located

Route = tuple[Any, ...]  # From an environment to an object in it: names, and tuples of indices.

_CONSTANT = type(None), bool, int, float, complex, str, bytes, np.generic
_CODE = types.FunctionType, types.BuiltinFunctionType, types.ModuleType, type
# A copy of a callback or of a proxy would go unheard, and one of a generator would repeat draws.
_NEVER_COPIED = *_CODE, *generators.KINDS, types.MethodType, BaseProxy, np.memmap
_DEPTH, _WIDTH = 3, 1000  # How far other references to a shared object are sought.


class _KeptObjects(pickle.Pickler):
    """Walks a value as a copy would, and enters in `memo` the objects that must not be copied."""

    def __init__(self, memo: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(), protocol=5, buffer_callback=lambda buffer: None)
        self._kept = memo

    def reducer_override(self, value: Any) -> Any:
        is_read_only = isinstance(value, np.ndarray) and not value.flags.writeable
        if value is not int and (is_read_only or isinstance(value, _NEVER_COPIED)):
            self._kept[id(value)] = value
            return int, ()
        return NotImplemented


def own_copy(value: Any, memo: dict[int, Any] | None = None) -> Any:
    """Returns a deep copy. Whatever cannot be copied, such as a connection, stays shared."""
    if isinstance(value, _CONSTANT):
        return value
    memo = {} if memo is None else memo
    attempt = dict(memo)  # A copy that fails leaves unfinished parts there.
    with contextlib.suppress(Exception):  # Any object may refuse in its own way.
        _KeptObjects(attempt).dump(value)
    try:
        copied = copy.deepcopy(value, attempt)
    except Exception:
        if type(value) is dict:
            return {key: own_copy(part, memo) for key, part in value.items()}
        if type(value) in (list, tuple):
            return type(value)(own_copy(part, memo) for part in value)
        return value
    memo.update(attempt)
    return copied


class SharedObjects:
    """The objects that all instances share and that setting some nested attributes would change.

    Such an object is a global, a class attribute or a default argument, for example.

    Args:
      make: Returns a new environment, in which no attribute has been set.
      paths: Of the attributes, such as "config.pay".
    """

    def __init__(self, make: Callable[[], Any], paths: Iterable[str]) -> None:
        routes = {path: tuple(path_parts(path)) for path in paths}
        first, second = (_objects(make, routes) for _ in range(2))
        shared = [
            route
            for (name, (route, ours)) in first.items()
            if name in second and _is_shared(ours, second[name][1])
        ]
        outermost = [r for r in shared if not any(r[:end] in shared for end in range(len(r)))]
        self._on_paths = [
            (path, route)
            for path, whole in routes.items()
            for route in outermost
            if whole[: len(route)] == route
        ]
        self._references = outermost if self._on_paths else []

    def replace_in(self, env: Any) -> None:
        """Gives an unwrapped environment copies of them, wherever it refers to them."""
        memo: dict[int, Any] = {}
        for path, route in self._on_paths:
            shared = object_at(env, route)
            if isinstance(shared, np.ndarray):
                memo.setdefault(id(shared), shared.copy())
            elif own_copy(shared, memo) is shared:
                raise InputError(
                    f"attributes.{path}: all instances share the {type(shared).__name__} that "
                    "holds it, which cannot be copied; give each instance its own"
                )
        for route in self._references:
            old = object_at(env, route)
            if (new := memo.get(id(old), old)) is not old:
                _put(env, route, new)
        for path, route in self._on_paths:
            if id(object_at(env, route)) in memo:
                raise InputError(
                    f"attributes.{path}: all instances share the object that holds it, which "
                    "cannot be replaced; give each instance its own"
                )


def _objects(make: Callable[[], Any], routes: Mapping[str, Route]) -> dict[str, tuple[Route, Any]]:
    """Returns what a new environment has along the routes and nearby, by each route's text."""
    with contextlib.closing(make()) as wrapped:
        env = wrapped.unwrapped
        found = list(_members(env, ()))
        for path, route in routes.items():
            with located(f"attributes.{path}"):
                found += [
                    (route[:end], object_at(env, route[:end])) for end in range(1, len(route))
                ]
                # An array is written in place. Any other value is replaced in its owner.
                if isinstance(last := object_at(env, route), np.ndarray):
                    found.append((route, last))
    return {repr(route): (route, value) for route, value in found}


def _members(owner: Any, route: Route) -> Iterator[tuple[Route, Any]]:
    members: Sequence[tuple[Any, Any]]
    if isinstance(owner, list) and len(owner) <= _WIDTH:
        members = [((index,), value) for index, value in enumerate(owner)]
    else:
        named = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
        members = list(named.items()) if len(named) <= _WIDTH else []
        members = [(name, value) for name, value in members if isinstance(name, str)]
    for part, value in members:
        if not isinstance(value, (*_CONSTANT, *_CODE)):
            yield (*route, part), value
            if len(route) + 1 < _DEPTH:
                yield from _members(value, (*route, part))


def _is_shared(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        return np.may_share_memory(ours, theirs)
    return ours is theirs


def _put(env: Any, route: Route, value: Any) -> None:
    """Does nothing where the owner takes no other value."""
    owner, last = object_at(env, route[:-1]), route[-1]
    with contextlib.suppress(AttributeError, TypeError):
        if isinstance(last, tuple):
            owner[last[0]] = value
        elif isinstance(owner, dict):
            owner[last] = value
        else:
            object.__setattr__(owner, last, value)  # The owner may be a frozen dataclass.
