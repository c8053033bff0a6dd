"""Stacks tasks of one shape, so that one compiled program serves them all.

An environment then holds its task's index, and the program does not grow with the number of tasks.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs import dynamics
from jaxcur.envs.built_in import random_action
from jaxcur.envs.dynamics import Alignable, Constant, DomainArgument
from jaxcur.envs.protocol import State, Transition
from jaxcur.envs.task import Task
from jaxcur.xla.arrays import Array, Index, Tree, grouped_indices
from jaxcur.xla.indexing import get


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stack:
    """Pytrees of one shape. An array that is the same object in all of them is kept once."""

    arrays: Tree
    stacked: tuple[bool, ...] = dataclasses.field(metadata={"static": True})  # For each leaf.

    @classmethod
    def of(cls, trees: Sequence[Tree]) -> "Stack":
        columns = list(zip(*map(jax.tree.leaves, trees), strict=True))
        stacked = tuple(any(leaf is not column[0] for leaf in column) for column in columns)
        leaves = [np.stack(c) if flag else c[0] for c, flag in zip(columns, stacked, strict=True)]
        return cls(jax.tree.unflatten(jax.tree.structure(trees[0]), leaves), stacked)

    def at(self, row: Index) -> Tree:
        leaves, structure = jax.tree.flatten(self.arrays)
        pairs = zip(leaves, self.stacked, strict=True)
        return jax.tree.unflatten(structure, [get(x, row) if flag else x for x, flag in pairs])


def compiled_forms(tasks: Sequence[Task], *, evaluation: bool) -> list[DomainArgument]:
    """Returns the tasks' domains for compiled code, in one shape where their class can give it."""
    forms = [task.compiled_form(evaluation=evaluation) for task in tasks]
    kind = type(forms[0])
    if len(forms) > 1 and issubclass(kind, Alignable) and all(type(f) is kind for f in forms):
        forms = kind.aligned(forms)
    elif len(forms) > 1 and any(task.place for task in tasks):
        forms = with_traced_numbers(forms)
    return list(map(DomainArgument.of, forms))


def groups_by_shape(trees: Sequence[Tree]) -> list[list[int]]:
    """Returns the indices of the pytrees that can share each `Stack`."""

    def shape(tree: Tree) -> Hashable:
        leaves, structure = jax.tree.flatten(tree)
        return structure, *((leaf.shape, leaf.dtype) for leaf in leaves)

    return grouped_indices(map(shape, trees))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _WithNumbers(dynamics.Dynamics):
    """A domain with other values for some of its attributes."""

    template: Constant = dataclasses.field(metadata={"static": True})
    numbers: dict[str, Array]

    @property
    def _domain(self) -> Any:
        return dynamics.with_attributes(self.template.value, self.numbers)

    def with_parameters(self, values: Mapping[str, Any]) -> Any:
        return dynamics.with_attributes(self._domain, values)

    def reset(self, key: jax.Array) -> State:
        return self._domain.reset(key)

    def step(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        return self._domain.step(key, state, action)

    def observe(self, state: State) -> jax.Array:
        return self._domain.observe(state)

    def action_mask(self, state: State) -> jax.Array:
        return self._domain.action_mask(state)

    def is_truncated(self, state: State) -> Tree:
        return dynamics.truncated(self._domain, state)


def with_traced_numbers(domains: Sequence[Any]) -> list[Any]:
    """Gives a user's domains one shape, by turning the numbers in which they differ into arrays.

    The domains come back unchanged if they differ in anything that cannot be traced.
    """
    last = domains[-1]
    differ_in_type = any(type(domain) is not type(last) for domain in domains)
    if isinstance(last, dynamics.Dynamics) or differ_in_type:
        return list(domains)
    # A number may set a shape or decide an `if`, and an attribute may be anything.
    with contextlib.suppress(Exception):
        columns = {name: [vars(domain)[name] for domain in domains] for name in vars(last)}
        arrays = {
            name: jax.device_get(jnp.asarray(np.array(column)))
            for name, column in columns.items()
            if name != "variables" and not all(is_same(value, column[-1]) for value in column)
        }
        template = Constant(last)
        traced = [
            _WithNumbers(template, {name: np.asarray(array[row]) for name, array in arrays.items()})
            for row in range(len(domains))
        ]
        jax.eval_shape(play, traced[-1], random_action(last, np.random.default_rng(0)))
        jax.eval_shape(_starts_truncated, traced[-1])
        return traced
    return list(domains)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _OneOf(dynamics.Dynamics):
    """One of several domains, all of which are compiled in. Their states have one shape."""

    domains: tuple[DomainArgument, ...]
    chosen: Array

    def _call(self, function: Callable[..., Any], *arguments: Tree) -> Any:
        branches = [functools.partial(function, wrapped.domain) for wrapped in self.domains]
        return jax.lax.switch(self.chosen, branches, *arguments)

    def reset(self, key: jax.Array) -> State:
        return self._call(lambda domain, key: domain.reset(key), key)

    def step(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        return self._call(_typed_transition, key, state, action)

    def observe(self, state: State) -> jax.Array:
        return self._call(lambda domain, state: jnp.float32(domain.observe(state)), state)

    def is_truncated(self, state: State) -> Tree:
        return self._call(lambda domain, state: jnp.bool_(dynamics.truncated(domain, state)), state)


def _typed_transition(domain: Any, key: jax.Array, state: State, action: jax.Array) -> Tree:
    """Takes one step, and casts the reward, the end and the success to fixed types.

    A switch needs the same types from each branch, and a domain may give an integer reward.
    """
    after, reward, terminal, success = dynamics.transition(domain, key, state, action)
    return after, jnp.float32(reward), jnp.bool_(terminal), jnp.float32(success)


def in_one_shape(forms: Sequence[DomainArgument]) -> list[DomainArgument] | None:
    """Returns domains with discrete actions so that they share a `Stack`, or None if they cannot.

    Plain numbers in which they differ become arrays. Where that fails, as when one decides an `if`,
    a step chooses among all the domains' own programs, which takes longer to compile.
    """
    if len(groups_by_shape(forms)) == 1:
        return list(forms)
    traced = list(map(DomainArgument.of, with_traced_numbers([form.domain for form in forms])))
    if len(groups_by_shape(traced)) == 1:
        return traced
    switches: list[Any] = [
        _OneOf(tuple(forms), np.array(row, np.int32)) for row in range(len(forms))
    ]
    try:
        jax.eval_shape(play, switches[0], jnp.int32(0))
    except TypeError:  # The domains' states or observations differ in shape or type.
        return None
    return list(map(DomainArgument.of, switches))


def is_same(first: Any, second: Any) -> bool:
    """Returns whether two attributes are one object, or equal numbers or arrays."""
    return first is second or (not callable(first) and np.array_equal(first, second))


def play(domain: Any, action: jax.Array) -> Tree:
    """Resets, takes one step and observes. Tracing this shows whether a domain can be compiled."""
    key = jax.random.key(0)
    return domain.observe(domain.step(key, domain.reset(key), action)[0])


def _starts_truncated(domain: Any) -> Tree:
    return dynamics.truncated(domain, domain.reset(jax.random.key(0)))
