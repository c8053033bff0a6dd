"""The settings of JAX that change results. Neither a thread nor a process inherits them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import TypeVar

import jax

from jaxcur.xla import dynamic_batching
from jaxcur.xla.device import current_device

Settings = Mapping[str, object]
Result = TypeVar("Result")

_DEFAULTS: Settings = {
    "jax_enable_x64": False,
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_default_matmul_precision": None,
    "jax_random_seed_offset": 0,
    "jax_high_dynamic_range_gumbel": False,
}


def current() -> Settings:
    """Returns the values that these settings have in this thread."""
    values = jax.config.values
    return {name: values[name] for name in _DEFAULTS if name in values}


def changed(settings: Settings) -> Settings:
    """Returns the settings that are not at JAX's defaults."""
    return {name: value for name, value in settings.items() if value != _DEFAULTS[name]}


def set_for_process(settings: Settings) -> None:
    """Makes the settings the defaults of every thread in this process."""
    for name, value in settings.items():
        jax.config.update(name, value)


@contextlib.contextmanager
def in_this_thread(settings: Settings) -> Iterator[None]:
    """Applies those of the settings for which JAX allows a value for one thread."""
    with contextlib.ExitStack() as stack:
        for name, value in settings.items():
            if (manager := getattr(jax, name.removeprefix("jax_"), None)) is not None:
                stack.enter_context(manager(value))
        yield


def run_together(loops: Sequence[Callable[[], Result]]) -> list[Result]:
    """Like `dynamic_batching.run_together`, on this thread's device and with its settings."""
    return dynamic_batching.run_together(list(map(_as_in_this_thread, loops)))


def run_in_threads(calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """Makes the calls at the same time, on this thread's device and with its settings."""
    with futures.ThreadPoolExecutor(len(calls)) as pool:
        started = [pool.submit(_as_in_this_thread(call)) for call in calls[1:]]
        return [calls[0](), *(future.result() for future in started)]


def _as_in_this_thread(call: Callable[[], Result]) -> Callable[[], Result]:
    """Wraps a call so that any thread makes it with this thread's device and settings."""
    device = current_device()
    settings = current()

    def run() -> Result:
        with jax.default_device(device), in_this_thread(settings):
            return call()

    return run
