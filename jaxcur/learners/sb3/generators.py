"""Stable-Baselines3 draws from the global generators. This keeps each model's draws its own."""

import contextlib
import random
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

_LOCK = threading.RLock()  # A Dask worker may have several threads.


def generator_states() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _set(states: tuple[Any, ...]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])


@contextlib.contextmanager
def isolated(states: tuple[Any, ...] | None = None) -> Iterator[None]:
    """Starts from `states`, on one thread, and puts everything back afterwards."""
    with _LOCK:
        before, threads = generator_states(), torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            _set(states or before)
            yield
        finally:
            _set(before)
            torch.set_num_threads(threads)
