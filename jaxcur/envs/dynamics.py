"""Calls that work on any domain inside compiled code, where it is a traced copy without a task."""

import copy
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxcur.envs.protocol import State
from jaxcur.errors import unknown
from jaxcur.xla.arrays import Tree

Outcome = tuple[State, Tree, Tree, Tree]  # The next state, the reward, `terminal` and success.


class Dynamics:
    """The base of all that jaxcur itself passes into compiled code as a domain.

    Users' learners unpack three values from a built-in domain's `step`, so the fourth value, the
    step's success, comes from `transition`.
    """

    def transition(self, key: jax.Array, state: State, action: Tree) -> Outcome:
        """Takes a step, and returns what `step` returns, followed by the step's success."""
        after, reward, terminal, *rest = self.step(key, state, action)  # type: ignore[attr-defined]
        success = rest[0] if rest else self.succeeded(after, reward, terminal)
        return after, reward, terminal, success

    def succeeded(self, state: State, reward: Tree, terminal: Tree) -> Tree:
        """Returns whether the step into `state` met the goal, or NaN if there is no goal."""
        return np.nan

    def with_parameters(self, values: Mapping[str, Any]) -> Any:
        """Returns a copy of the domain with other `values`, perhaps traced, for some keys."""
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
