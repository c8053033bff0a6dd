"""Seeds depend on the experiment's seed, the trial and the task's name, and on nothing else."""

import functools
import hashlib
import json
from collections.abc import Iterable, Sequence

import numpy as np

from jaxcur.xla.hashing import mix


def trial_seeds(seed: int, task_name: str, trials: Iterable[int]) -> np.ndarray:
    """Returns uint32 [trials, 2], which cannot be written to."""
    return _hashed(seed, task_name, trials if isinstance(trials, range) else tuple(trials))


@functools.lru_cache(256)
def _hashed(seed: int, task_name: str, trials: Sequence[int]) -> np.ndarray:
    messages = [json.dumps([seed, trial, task_name]).encode() for trial in trials]
    digests = b"".join(hashlib.blake2b(message, digest_size=8).digest() for message in messages)
    return np.frombuffer(digests, "<u4").reshape(-1, 2)


def derived_seeds(seeds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns new [agents, 2] seeds, which differ for each count of steps or episodes."""
    return mix(seeds + mix(~counts.astype(np.uint32))[:, None])
