"""Pads arrays to a few fixed sizes, because each new shape is a new compilation."""

import numpy as np


def bucket(size: int, least: int) -> int:
    """Rounds up to a power of two, so that many sizes share a compilation."""
    return max(least, 1 << (size - 1).bit_length())


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    """Pads the first axis with zeros."""
    if len(array) == rows:
        return array
    padded = np.zeros((rows, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def power_of_four(size: int) -> int:
    """Rounds up, to sizes so far apart that few are ever compiled."""
    return 4 ** -(-(size - 1).bit_length() // 2)
