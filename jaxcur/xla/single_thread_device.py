"""A CPU device with no threads of its own, which works in the thread of each caller."""

import functools
import os
import threading
from typing import Any

import jax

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
