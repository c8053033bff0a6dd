"""Gives an environment its own copy of what it would otherwise share with other instances.

A shared random generator cannot be replaced, so its state is swapped in and out around each call.
Any other shared object is copied.
"""

import contextlib
import copy
import importlib
import io
import pickle
import random
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing.managers import BaseProxy
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jaxcur.envs.gymnasium.attributes import object_at, path_parts
from jaxcur.errors import InputError, located

KINDS = np.random.Generator, np.random.RandomState, random.Random
_lock = threading.RLock()  # A Dask worker may have several threads.

Route = tuple[Any, ...]  # From an environment to an object in it: names, and tuples of indices.

_CONSTANT = type(None), bool, int, float, complex, str, bytes, np.generic
_CODE = types.FunctionType, types.BuiltinFunctionType, types.ModuleType, type
# A copy of a callback or of a proxy would go unheard, and one of a generator would repeat draws.
_NEVER_COPIED = *_CODE, *KINDS, types.MethodType, BaseProxy, np.memmap
_DEPTH, _WIDTH = 3, 1000  # How far other references to a shared object are sought.


class SharedGenerator(NamedTuple):
    """The calls to a shared generator, whose states compare with `==`. It refuses any copy."""

    state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a shared generator cannot be copied")


def _adapted(rng: Any) -> SharedGenerator:
    """Returns the calls to a generator, or to a library's module that stands for one."""
    if hasattr(rng, "getstate"):
        return SharedGenerator(rng.getstate, rng.setstate, rng.seed)
    if hasattr(rng, "get_state"):
        return SharedGenerator(
            lambda: _with_lists(rng.get_state(legacy=False)), rng.set_state, rng.seed
        )
    bits = rng.bit_generator
    return SharedGenerator(
        lambda: _with_lists(bits.state),
        lambda state: setattr(bits, "state", state),
        lambda seed: setattr(bits, "state", type(bits)(seed).state),
    )


def _with_lists(state: Any) -> Any:
    """Returns a state with lists for arrays, which compare with `==` and are set much faster."""
    if isinstance(state, dict):
        return {name: _with_lists(part) for name, part in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def _of_library(name: str) -> SharedGenerator:
    """Returns the calls to the global generator of the module with this name."""
    module = importlib.import_module(name)
    if name != "torch":
        return _adapted(module)
    rng = module.default_generator
    return SharedGenerator(
        lambda: rng.get_state().numpy().tobytes(),
        lambda state: rng.set_state(module.frombuffer(bytearray(state), dtype=module.uint8)),
        rng.manual_seed,
    )


def _libraries() -> list[str]:
    return ["random", "numpy.random", *({"torch"} & sys.modules.keys())]


def shared_generators(names: Sequence[str], of_program: Sequence[Any]) -> list[SharedGenerator]:
    """Returns the named libraries' global generators, and then those of the user's program."""
    seedable = (rng for rng in of_program if not isinstance(rng, random.SystemRandom))
    return [*map(_of_library, names), *map(_adapted, seedable)]


@contextlib.contextmanager
def noting_draws(used: set[str]) -> Iterator[None]:
    """Adds to `used` the name of each library whose global generator is drawn from or seeded."""
    with _lock:
        before = {name: _of_library(name).state() for name in _libraries()}
        yield
        used.update(name for name, state in before.items() if _of_library(name).state() != state)


@contextlib.contextmanager
def swapped_in(generators: Sequence[SharedGenerator], states: list[Any]) -> Iterator[None]:
    """Gives the generators these `states`, which it updates, and afterwards their own again.

    With an empty list they start from where they are.
    """
    with _lock:
        outside = [rng.state() for rng in generators]
        for rng, state in zip(generators, states, strict=False):
            rng.set_state(state)
        try:
            yield
        finally:
            states[:] = [rng.state() for rng in generators]
            for rng, state in zip(generators, outside, strict=True):
                rng.set_state(state)


def seed_all(generators: Sequence[SharedGenerator], seed: int | None) -> None:
    """Seeds each generator differently, or two of one kind would draw the same numbers."""
    seeds = np.random.SeedSequence(seed).generate_state(len(generators)).tolist()
    for rng, generator_seed in zip(generators, seeds, strict=True):
        rng.seed(generator_seed)


@contextlib.contextmanager
def fixed_draws() -> Iterator[set[str]]:
    """Makes the libraries' global generators, and NumPy's unseeded new ones, draw alike each time.

    Yields a set, which afterwards is empty unless any of them was used.
    """
    used = set[str]()
    entropy = random.Random(0)
    thread = threading.get_ident()

    def fixed_bits(count: int) -> int:
        if threading.get_ident() != thread:
            return random.SystemRandom().getrandbits(count)
        used.add("entropy")
        return entropy.getrandbits(count)

    generators = shared_generators(_libraries(), ())
    # A `SeedSequence` without a seed calls `randbits` of its module.
    module: Any = np.random.bit_generator
    with swapped_in(generators, []):
        seed_all(generators, 0)
        usual = module.randbits
        module.randbits = fixed_bits
        try:
            with noting_draws(used):
                yield used
        finally:
            module.randbits = usual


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
        """Gives an unwrapped environment copies of the shared objects, wherever it holds them."""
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
    """Yields the objects that `owner` holds, and those a few levels deeper, with their routes."""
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
    """Replaces the object at a route, unless its owner takes no other value."""
    owner = object_at(env, route[:-1])
    last = route[-1]
    with contextlib.suppress(AttributeError, TypeError):
        if isinstance(last, tuple):
            owner[last[0]] = value
        elif isinstance(owner, dict):
            owner[last] = value
        else:
            object.__setattr__(owner, last, value)  # The owner may be a frozen dataclass.
