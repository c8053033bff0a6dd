"""Passes a domain into compiled code, so that tasks of one shape share a compilation."""

import abc
import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import jax
import numpy as np

from jaxcur.envs.protocol import Domain
from jaxcur.xla.arrays import Array, Tree


class Alignable(abc.ABC):
    """A class of domains that differ in shape, but can be brought to one."""

    @classmethod
    @abc.abstractmethod
    def aligned(cls, domains: Sequence[Any]) -> list[Any]:
        """Returns domains that behave as these do, and that `stacking.py` can stack."""


class Constant:
    """A part of a domain that is compiled in: equal by value if plain, otherwise by identity."""

    def __init__(self, value: object) -> None:
        self.value = value
        plain = isinstance(value, bool | int | float | str)
        self._key = type(value), value if plain else id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key


_Static = tuple[Tree, tuple[Constant | None, ...]]  # The structure, and None for each array.


@jax.tree_util.register_pytree_node_class
class DomainArgument:
    """A domain as an argument of `jit`: its array leaves are traced, and the rest is static."""

    def __init__(self, arrays: list[Array], static: _Static) -> None:
        self._arrays, self._static = arrays, static

    @classmethod
    def of(cls, domain: Domain) -> "DomainArgument":
        leaves, structure = jax.tree.flatten(domain)
        traced = [isinstance(leaf, np.ndarray | np.floating | jax.Array) for leaf in leaves]
        arrays = [leaf for leaf, flag in zip(leaves, traced, strict=True) if flag]
        slots = [None if flag else Constant(x) for x, flag in zip(leaves, traced, strict=True)]
        return cls(arrays, (structure, tuple(slots)))

    @property
    def domain(self) -> Domain:
        structure, slots = self._static
        arrays = iter(self._arrays)
        return structure.unflatten([slot.value if slot else next(arrays) for slot in slots])

    def tree_flatten(self) -> tuple[list[Array], _Static]:
        return self._arrays, self._static

    @classmethod
    def tree_unflatten(cls, static: _Static, arrays: list[Array]) -> "DomainArgument":
        return cls(arrays, static)


def random_key(words: Array) -> jax.Array:
    """Returns the JAX key made of two uint32 words, whatever the default generator is."""
    return jax.random.wrap_key_data(jax.numpy.asarray(words), impl="threefry2x32")


def same_domain(first: Domain, second: Domain) -> bool:
    """Whether two objects are plainly the same task, as from loading one file twice."""
    try:
        return cloudpickle.dumps(first) == cloudpickle.dumps(second)
    except (TypeError, pickle.PicklingError):
        return False
