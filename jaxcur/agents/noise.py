"""Random numbers as a hash of (seed, trial, task, episode, step), and of nothing else.

A hash of a counter needs no memory and costs a few cycles inside the training loop.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def trial_seeds(seed: int, task_name: str, trials: Iterable[int]) -> np.ndarray:
    """Returns uint32 [trials, 2]."""
    messages = [json.dumps([seed, trial, task_name]).encode() for trial in trials]
    digests = b"".join(hashlib.blake2b(message, digest_size=8).digest() for message in messages)
    return np.frombuffer(digests, "<u4").reshape(-1, 2)


def mix(word: Any) -> Any:
    """Scrambles uint32 words, one to one, with the constants of Chris Wellons's lowbias32."""
    word = (word ^ (word >> 16)) * np.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * np.uint32(0x846CA68B)
    return word ^ (word >> 16)


def episode_stream(seed: Any, episode: Any) -> Any:
    """Returns the word from which one episode's random numbers come."""
    return mix(seed[0] + mix(seed[1] ^ episode))


def step_bits(stream: Any, step: Any) -> Any:
    """Returns the 32 bits that choose the action of a step."""
    return mix(stream + step * _GOLDEN_RATIO)
