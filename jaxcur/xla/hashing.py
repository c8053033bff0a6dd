"""Random numbers as a hash of (seed, trial, task, episode, step), and of nothing else.

A hash of a counter needs no memory and costs a few cycles inside the training loop.
"""

from typing import TypeVar

import jax
import numpy as np

Words = TypeVar("Words", jax.Array, np.ndarray)  # uint32
_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def mix(word: Words) -> Words:
    """Scrambles uint32 words, one to one, with the constants of Chris Wellons's lowbias32."""
    word = (word ^ (word >> 16)) * np.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * np.uint32(0x846CA68B)
    return word ^ (word >> 16)


def episode_stream(seed: Words, episode: Words) -> Words:
    """Returns the word from which one episode's random numbers come."""
    return mix(seed[0] + mix(seed[1] ^ episode))


def step_bits(stream: Words, step: Words) -> Words:
    """Returns the 32 bits that choose the action of a step."""
    return mix(stream + step * _GOLDEN_RATIO)
