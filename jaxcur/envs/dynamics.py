"""Any domain inside compiled code, where it is a traced copy without a task.

The functions here step such a copy. `DomainArgument` passes a domain in, so that tasks of one shape
share a compilation.
"""

import abc
import copy
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import cloudpickle
import jax
import numpy as np

from jaxcur.envs.protocol import Domain, State
from jaxcur.errors import unknown
from jaxcur.xla.arrays import Array, Tree

Outcome = tuple[State, Tree, Tree, Tree]  # The next state, the reward, `terminal` and success.


class Dynamics:
    """The base of all that jaxcur itself passes into compiled code as a domain.

    Users' learners unpack three values from a built-in domain's `step`, so the fourth value, the
    step's success, comes from `transition`.
    """

    def transition(self, key: jax.Array, state: State, action: Tree) -> Outcome:
        """Returns the next state, the reward, `terminal` and the success of one step.

        Args:
          key: A JAX random key.
          state: One state, from `reset` or `step`.
          action: As for `step`.
        """
        after, reward, terminal, *rest = self.step(key, state, action)  # type: ignore[attr-defined]
        success = rest[0] if rest else self.succeeded(after, reward, terminal)
        return after, reward, terminal, success

    def succeeded(self, state: State, reward: Tree, terminal: Tree) -> Tree:
        """Returns whether the step into `state` met the goal, or NaN if there is no goal.

        Args:
          state: The state after the step.
          reward: [] the step's reward.
          terminal: [] whether the step has ended the episode.
        """
        return np.nan

    def with_parameters(self, values: Mapping[str, Any]) -> Any:
        """Returns a copy of the domain with other `values`, perhaps traced, for some keys.

        Args:
          values: The new values, by their keys.
        """
        return with_attributes(self, values)


def transition(domain: Any, key: jax.Array, state: State, action: Tree) -> Outcome:
    """Takes a step. Its success is NaN if the domain reports none."""
    if isinstance(domain, Dynamics):
        return domain.transition(key, state, action)
    after, reward, terminal, *rest = domain.step(key, state, action)
    return after, reward, terminal, rest[0] if rest else np.nan


def truncated(domain: Any, state: State) -> Tree:
    """Returns whether the domain itself cuts the episode off in a state that is not terminal."""
    return domain.is_truncated(state) if hasattr(domain, "is_truncated") else np.False_


def with_parameters(domain: Any, values: Mapping[str, Any]) -> Any:
    """Returns a copy of the domain with other `values`, perhaps traced, for some keys."""
    if isinstance(domain, Dynamics):
        return domain.with_parameters(values)
    return with_attributes(domain, values)


def with_attributes(domain: Any, values: Mapping[str, Any]) -> Any:
    """Returns a shallow copy of the domain in which some attributes have other `values`.

    The constructor is not called. In a user's class it may check or convert its arguments, which
    fails on a traced number, and the class may be frozen.
    """
    for name in values.keys() - vars(domain).keys():
        raise unknown("parameter", name, vars(domain))
    changed = copy.copy(domain)
    vars(changed).update(values)
    return changed


class Alignable(abc.ABC):
    """A class of domains that differ in shape, but can be brought to one."""

    @classmethod
    @abc.abstractmethod
    def aligned(cls, domains: Sequence[Any]) -> list[Any]:
        """Returns domains that behave as these do, and that `stacking.py` can stack.

        Args:
          domains: The domains of this class that one learner will mix.
        """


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
        self._arrays = arrays
        self._static = static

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
