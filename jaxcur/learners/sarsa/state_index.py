"""Finds a listed state's number from its code in constant time, inside compiled code."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.xla.arrays import Array, Tree, bucket
from jaxcur.xla.hashing import mix
from jaxcur.xla.indexing import get

_WIDTH = 12  # Of a bucket, which on average holds a state or less.


class StateIndex(NamedTuple):
    """A hash table. Only listed states are looked up, so a second hash can stand for the key.

    It still works if its arrays are lengthened by repeating them.
    """

    salts: Array  # [2, D]
    buckets: Array  # [a power of two, 2, _WIDTH] second hashes, and the states' numbers

    @classmethod
    def of(cls, codes: np.ndarray) -> "StateIndex":
        """Tries salts until no bucket overflows or holds one second hash twice."""
        rng, size = np.random.default_rng(0), bucket(len(codes), 16)
        while True:
            salts = rng.integers(2**32, size=(2, codes.shape[1]), dtype=np.uint32)
            first, second = (_hash(codes, own[None]) for own in salts)
            order = np.lexsort([second, first & (size - 1)])
            rows, second = first[order] & (size - 1), second[order]
            columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
            if columns.max() < _WIDTH and (np.diff(rows) | np.diff(second)).all():
                buckets = np.zeros((size, 2, _WIDTH), np.uint32)
                buckets[rows, 0, columns], buckets[rows, 1, columns] = second, order
                return cls(salts, buckets)

    def find(self, group: jax.Array, code: jax.Array) -> jax.Array:
        """For the indexes of several groups, stacked."""
        first, second = _hash(code[None], get(self.salts, group)[:2])
        hashes, numbers = get(self.buckets, group, first & (self.buckets.shape[1] - 1))
        return jnp.where(hashes == second, numbers, 0).sum(dtype=jnp.uint32)


def _hash(codes: Tree, salts: Tree) -> Tree:
    return mix(codes.astype(np.uint32) + salts).sum(axis=1, dtype=np.uint32)
