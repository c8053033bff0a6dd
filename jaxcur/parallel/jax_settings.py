"""The settings of JAX that change results. Neither a thread nor a process inherits them."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import jax

from jaxcur.xla import dynamic_batching
from jaxcur.xla.device import current_device

Settings = Mapping[str, object]

_DEFAULTS: Settings = {
    "jax_enable_x64": False,
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_default_matmul_precision": None,
    "jax_random_seed_offset": 0,
    "jax_high_dynamic_range_gumbel": False,
}


def current() -> Settings:
    values = jax.config.values
    return {name: values[name] for name in _DEFAULTS if name in values}


def changed(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if value != _DEFAULTS[name]}


def set_for_process(settings: Settings) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)


@contextlib.contextmanager
def in_this_thread(settings: Settings) -> Iterator[None]:
    """Sets those that a thread can have of its own."""
    with contextlib.ExitStack() as stack:
        for name, value in settings.items():
            if (manager := getattr(jax, name.removeprefix("jax_"), None)) is not None:
                stack.enter_context(manager(value))
        yield


def run_together(loops: Sequence[Callable[[], object]]) -> None:
    """Like `dynamic_batching.run_together`, on this thread's device and with its settings."""
    device, settings = current_device(), current()

    def run(loop: Callable[[], object]) -> None:
        with jax.default_device(device), in_this_thread(settings):
            loop()

    dynamic_batching.run_together([functools.partial(run, loop) for loop in loops])
