"""Names for what compiled code takes, and padding to few sizes, since each shape compiles anew."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray  # NumPy on the host, and traced under `jit`.
Index: TypeAlias = jax.Array | np.integer | int
Tree: TypeAlias = Any  # A pytree of arrays, which no static type can describe.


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


def is_key(leaf: Tree) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def plain_leaves(tree: Tree) -> list[Array]:
    """A random key gives its words."""
    return [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(tree)]


def tree_bytes(tree: Tree) -> int:
    """Returns the size of all arrays in a pytree."""
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def grouped_indices(keys: Iterable[Hashable]) -> list[list[int]]:
    """Returns the indices at which each distinct key occurs, in the order of first occurrence."""
    groups: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return list(groups.values())
