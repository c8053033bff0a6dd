"""What a learner needs to know of its device and its compiler."""

import functools
import os
import threading
from collections.abc import Mapping
from typing import Any

import jax

# A function that has been called before raises the second.
OUT_OF_MEMORY_ERRORS = jax.errors.JaxRuntimeError, ValueError


def is_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def device_bytes() -> int | None:
    """The memory that JAX may use on an accelerator. A CPU gives no figure."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def is_out_of_memory(error: Exception) -> bool:
    """XLA has no class for this, but starts the message with its status code."""
    return "RESOURCE_EXHAUSTED" in str(error)


def known_options(options: Mapping[str, object]) -> dict[str, object]:
    """Returns those of the compiler's options that this JAX has."""
    pairs = tuple(options.items())
    return dict(pairs if _compiles_with(pairs) else (p for p in pairs if _compiles_with((p,))))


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
    before, os.environ[_THREADS] = os.environ.get(_THREADS), "1"
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False)
        return client.devices()[0]
    finally:
        if before is None:
            del os.environ[_THREADS]
        else:
            os.environ[_THREADS] = before
