"""What a learner needs to know of its device and its compiler."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax

from jaxcur.errors import InputError

# A function that has been called before raises the second.
OUT_OF_MEMORY_ERRORS = jax.errors.JaxRuntimeError, ValueError
# With these options XLA compiles sooner, and the code runs slower.
UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}


def current_device() -> jax.Device:
    """Returns the device on which JAX computes in this thread."""
    chosen = jax.default_device.value  # A device, a platform's name or None.
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def is_accelerator() -> bool:
    """Whether JAX computes on an accelerator in this thread."""
    return current_device().platform != "cpu"


def has_accelerator() -> bool:
    """Whether JAX finds an accelerator on this machine, even if this thread does not use it."""
    return jax.local_devices()[0].platform != "cpu"


def device_bytes() -> int | None:
    """The memory that JAX may use on this thread's accelerator. A CPU gives no figure."""
    return (current_device().memory_stats() or {}).get("bytes_limit")


class DeviceChoice(NamedTuple):
    """Where an experiment trains. Each worker applies it to the machine that it runs on."""

    wants_card: bool
    reason: str  # It follows the words "on the CPU" or "on the GPU".
    is_required: bool = False  # If so, a machine without a card is an error.
    agents: int = 0  # The agents that could train at once, where that decided the choice.

    @property
    def name(self) -> str:
        """The platform that this choice gives on this machine, such as "cpu" or "gpu"."""
        return self.devices()[0].platform

    def devices(self) -> list[jax.Device]:
        """Returns this machine's devices of the chosen kind."""
        if self.is_required and not has_accelerator():
            raise InputError(
                "device: JAX finds no GPU here; install its GPU build, as with "
                "pip install 'jax[cuda13]', and leave JAX_PLATFORMS unset"
            )
        return jax.local_devices(backend=None if self.wants_card else "cpu")

    @contextlib.contextmanager
    def entered(self, turn: int = 0) -> Iterator[None]:
        """Makes this thread compute on the chosen device. `turn` takes several devices in turn."""
        devices = self.devices()
        with jax.default_device(devices[turn % len(devices)]), full_precision():
            yield

    def in_driver(self) -> contextlib.AbstractContextManager[None]:
        """Like `entered`, but needs no GPU: the driver may lack one that its Dask workers have."""
        return self._replace(is_required=False).entered()


def on_cpu() -> contextlib.AbstractContextManager[object]:
    """Makes this thread compute on the CPU, which is the faster for many small calls."""
    return jax.default_device(jax.local_devices(backend="cpu")[0])


def full_precision() -> contextlib.AbstractContextManager[object]:
    """Has an accelerator multiply matrices in float32, unless the user has chosen a precision.

    By default a GPU keeps 10 bits of each factor, which makes a simulator's contacts unstable.
    """
    if is_accelerator() and jax.default_matmul_precision.value is None:
        return jax.default_matmul_precision("highest")
    return contextlib.nullcontext()


def is_out_of_memory(error: Exception) -> bool:
    """XLA has no class for this, but starts the message with its status code."""
    return "RESOURCE_EXHAUSTED" in str(error)


def known_options(options: Mapping[str, object]) -> dict[str, object]:
    """Returns those of the compiler's options that this JAX has."""
    pairs = tuple(options.items())
    return dict(pairs if _compiles_with(pairs) else (p for p in pairs if _compiles_with((p,))))


@functools.cache
def quick_jit(function: Callable[..., Any], *static_argnums: int) -> jax.stages.Wrapped:
    """Like `jax.jit`, for a function that takes longer to compile than all of its calls take.

    The code is not optimised, so it may round floats differently. A function is wrapped only once.
    """
    # XLA's older way to emit code takes a third of the time.
    options = UNOPTIMISED | {"xla_cpu_use_fusion_emitters": False}
    return jax.jit(function, static_argnums=static_argnums, compiler_options=known_options(options))


@functools.cache
def _compiles_with(options: tuple[tuple[str, object], ...]) -> bool:
    try:
        jax.jit(lambda: None, compiler_options=dict(options)).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


_THREADS = "PJRT_NPROC"  # A client reads it when it is made, and has no argument for it.
_LOCK = threading.Lock()


def single_thread_device() -> jax.Device:
    with _LOCK:
        return _made()


@functools.cache
def _made() -> jax.Device:
    from jaxlib import xla_client

    jax.devices("cpu")  # JAX's own client must not see the variable.
    before = os.environ.get(_THREADS)
    os.environ[_THREADS] = "1"
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False)
        return client.devices()[0]
    finally:
        if before is None:
            del os.environ[_THREADS]
        else:
            os.environ[_THREADS] = before
