"""Lets variants of a user's domain share one program, although it keeps plain Python numbers."""

import contextlib
import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxcur.domains import traits
from jaxcur.domains.check import random_action
from jaxcur.domains.protocol import State, Transition
from jaxcur.domains.tracing import Constant
from jaxcur.domains.traits import BuiltInDomain
from jaxcur.xla.arrays import Array, Tree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _WithNumbers(BuiltInDomain):
    """A domain with other values for some of its attributes."""

    template: Constant = dataclasses.field(metadata={"static": True})
    numbers: dict[str, Array]

    @property
    def _domain(self) -> Any:
        domain = copy.copy(self.template.value)
        vars(domain).update(self.numbers)
        return domain

    def reset(self, key: jax.Array) -> State:
        return self._domain.reset(key)

    def step(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        return self._domain.step(key, state, action)

    def observe(self, state: State) -> jax.Array:
        return self._domain.observe(state)

    def is_truncated(self, state: State) -> Tree:
        return traits.truncated(self._domain, state)


def with_traced_numbers(domains: Sequence[Any]) -> list[Any]:
    """Returns them as they are unless they differ only in numbers that can be traced."""
    last = domains[-1]
    if isinstance(last, BuiltInDomain) or any(type(each) is not type(last) for each in domains):
        return list(domains)
    # A number may set a shape or decide an `if`, and an attribute may be anything.
    with contextlib.suppress(Exception):
        columns = {name: [vars(each)[name] for each in domains] for name in vars(last)}
        arrays = {
            name: jax.device_get(jax.numpy.asarray(np.array(column)))
            for name, column in columns.items()
            if name != "variables" and not all(_same(value, column[-1]) for value in column)
        }
        template = Constant(last)
        traced = [
            _WithNumbers(template, {name: np.asarray(array[row]) for name, array in arrays.items()})
            for row in range(len(domains))
        ]
        jax.eval_shape(_play, traced[-1], random_action(last, np.random.default_rng(0)))
        return traced
    return list(domains)


def _same(first: Any, second: Any) -> bool:
    return first is second or (not callable(first) and np.array_equal(first, second))


def _play(domain: _WithNumbers, action: jax.Array) -> Tree:
    key = jax.random.key(0)
    return domain.observe(domain.step(key, domain.reset(key), action)[0])
