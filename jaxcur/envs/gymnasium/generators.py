"""The random generators that environments share, and how to keep each one's draws its own."""

import contextlib
import importlib
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

KINDS = np.random.Generator, np.random.RandomState, random.Random
_lock = threading.RLock()  # A Dask worker may have several threads.


class SharedGenerator(NamedTuple):
    """Its states can be compared with `==`. A snapshot of an environment must not copy it."""

    state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a shared generator cannot be copied")


def _adapted(rng: Any) -> SharedGenerator:
    """Takes one of `KINDS`, or the module that stands for a library's global one."""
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
    """NumPy also takes a state with lists twenty times as fast as one with arrays."""
    if isinstance(state, dict):
        return {name: _with_lists(part) for name, part in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def _of_library(name: str) -> SharedGenerator:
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
    for rng, own in zip(generators, seeds, strict=True):
        rng.seed(own)


@contextlib.contextmanager
def fixed_draws() -> Iterator[set[str]]:
    """Makes the libraries' global generators, and NumPy's unseeded new ones, draw alike each time.

    Yields a set, which afterwards is empty unless any of them was used.
    """
    used, entropy, thread = set[str](), random.Random(0), threading.get_ident()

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
        usual, module.randbits = module.randbits, fixed_bits
        try:
            with noting_draws(used):
                yield used
        finally:
            module.randbits = usual
