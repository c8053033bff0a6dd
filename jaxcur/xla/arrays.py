"""Pytrees of arrays: their types, padding, and conversion to named arrays for a file.

Each shape is compiled anew, so arrays are padded to a few sizes.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray  # NumPy on the host, and traced under `jit`.
Index: TypeAlias = jax.Array | np.integer | int
Tree: TypeAlias = Any  # A pytree of arrays, which no static type can describe.

Layout = Callable[[Tree], Tree]  # Arranges a tree's leaves under the names that the file has.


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


def named_leaves(tree: Tree, layout: Layout) -> dict[str, np.ndarray]:
    leaves = plain_leaves(tree)
    return {name: np.asarray(leaves[index]) for name, index in _indices(tree, layout).items()}


def with_leaves(template: Tree, layout: Layout, arrays: Mapping[str, np.ndarray]) -> Tree:
    """Raises `KeyError` or `ValueError` for arrays from a tree of other shapes."""
    leaves, structure = jax.tree.flatten(template)
    for name, index in _indices(template, layout).items():
        array, leaf = arrays[name], leaves[index]
        if is_key(leaf):
            words = jax.numpy.asarray(array)
            leaves[index] = jax.random.wrap_key_data(words, impl=jax.random.key_impl(leaf))
        elif array.shape != np.shape(leaf):
            raise ValueError(f"{name} has the shape {array.shape}")
        else:
            leaves[index] = array.item() if isinstance(leaf, int) else array.view(leaf.dtype)
    return jax.tree.unflatten(structure, leaves)


def _indices(tree: Tree, layout: Layout) -> dict[str, int]:
    structure: Tree = jax.tree.structure(tree)
    named = jax.tree.leaves_with_path(layout(structure.unflatten(range(structure.num_leaves))))
    assert len(named) == structure.num_leaves, "the layout leaves something out"
    return {jax.tree_util.keystr(path, simple=True, separator="."): index for path, index in named}
