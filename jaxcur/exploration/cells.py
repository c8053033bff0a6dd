"""Sorts observations into cells, from how the variables have been seen to change."""

import functools

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.xla.hashing import mix

_STEPS_IN_A_BIN = 4  # So noise, and all else that changes fast, has few bins.
_BINS, _CONTINUOUS_VARIABLES = (16, 32), (4, 6)  # Each level draws one of each.
_SAMPLES, _ABSENT, _MOST_VALUES = 64, 2**30, 64


class Cells:
    """Each value of a discrete variable is a bin. Of the others, a level uses a few of the slowest.

    No declared bound is used, so none can be infinite or wrong.
    """

    file_names = saved_as("low high sums squares count least is_whole")

    def __init__(self) -> None:
        self.low = np.array([np.inf])
        self.high = np.array([-np.inf])
        self.is_whole = np.array([True])
        self.sums, self.squares, self.count = np.zeros(1), np.zeros(1), 0  # Of the changes.
        self.least = np.array([np.inf])  # The smallest of them but 0.

    def observe(self, variables: np.ndarray, times: np.ndarray, envs: np.ndarray) -> None:
        """Takes [steps + 1, envs, variables], and the indices of the steps that count."""
        stride = 1 + len(times) // _SAMPLES
        times, envs = times[::stride], envs[::stride]
        before, after = np.nan_to_num([variables[times, envs], variables[times + 1, envs]])
        self.low = np.minimum(self.low, after.min(axis=0))
        self.high = np.maximum(self.high, after.max(axis=0))
        self.is_whole = self.is_whole & (after == np.rint(after)).all(axis=0)
        changes = after - before
        self.sums, self.squares = self.sums + changes.sum(0), self.squares + (changes**2).sum(0)
        self.least = np.minimum(self.least, np.where(changes, abs(changes), np.inf).min(axis=0))
        self.count += len(times)

    def scales(self, seeds: list[int]) -> np.ndarray:
        """Returns [levels, variables], 1 over the width of a bin, or 0 for one that is not used."""
        step = np.sqrt(self.squares / max(self.count, 1))
        # A clock would make every state new.
        counts = (step > 0) & (abs(self.sums) < 0.98 * step * self.count)
        span = self.high - self.low
        is_discrete = self.is_whole | (span <= _MOST_VALUES * self.least)
        exact = np.where(self.is_whole, 1, 2 ** np.ceil(-np.log2(np.minimum(self.least, 1e9) / 2)))
        scales = np.tile(counts * is_discrete * exact, (len(seeds), 1)).astype(np.float32)
        (slow,) = np.nonzero(counts & ~is_discrete & (span > 2 * _STEPS_IN_A_BIN * step))
        slow = slow if slow.size or scales.any() else np.flatnonzero(counts)
        for row, seed in enumerate(seeds if slow.size else ()):
            rng = np.random.default_rng(seed)
            bins, most = rng.choice(_BINS), rng.choice(_CONTINUOUS_VARIABLES)
            merit = 2 * np.log(span[slow] / step[slow]) + rng.gumbel(size=len(span))[slow]
            used = slow[np.argsort(-merit)[:most]]
            widths = np.maximum(span[used] / bins, _STEPS_IN_A_BIN * step[used])
            widths = np.minimum(widths, span[used] / 2)
            scales[row, used] = 2 ** -np.rint(np.log2(widths))  # So they seldom change.
        return scales


def binned(variables: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Takes [states, variables] of each. An absent variable has a bin of its own."""
    return np.floor(np.fmin(variables * scales, _ABSENT)).clip(-_ABSENT).astype("i4").view("u4")


@functools.cache
def _factors(count: int) -> np.ndarray:
    return mix(np.arange(1, count + 1, dtype=np.uint32)) | 1


def value_hashes(bins: np.ndarray) -> np.ndarray:
    """Returns [states, variables], a hash of each variable together with its bin."""
    return mix(bins + _factors(bins.shape[1]))


def cell_keys(bins: np.ndarray) -> np.ndarray:
    return np.einsum("sv,v->s", bins, _factors(bins.shape[1]))
