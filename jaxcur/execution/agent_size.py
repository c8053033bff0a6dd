"""How much memory trained agents take."""

import contextlib
import sys

import cloudpickle
import jax
import numpy as np


def bytes_held(tree: object) -> int:
    """Counts the whole of an array of which a leaf is only a view."""
    owners = {id(owner): owner for owner in map(_owner, jax.tree.leaves(tree))}
    return 1000 + sum(map(_size, owners.values()))


def _owner(leaf: object) -> object:
    while isinstance(leaf, np.ndarray) and isinstance(leaf.base, np.ndarray):
        leaf = leaf.base
    return leaf


def _size(leaf: object) -> int:
    if isinstance(leaf, np.ndarray | jax.Array):
        return leaf.nbytes
    with contextlib.suppress(Exception):  # An agent need not be picklable.
        return len(leaf if isinstance(leaf, bytes) else cloudpickle.dumps(leaf))
    return sys.getsizeof(leaf)
