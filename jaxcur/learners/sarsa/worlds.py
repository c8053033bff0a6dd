"""A task inside compiled code, as a table to look up or as a domain to call.

Both classes are a `World` of step.py. The agents of a call share their arrays, so an agent finds
its own task's dynamics and its own group's slots by two indices.
"""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs import dynamics
from jaxcur.envs.dynamics import DomainArgument, random_key
from jaxcur.envs.protocol import Domain, State, Transition
from jaxcur.envs.stacking import Stack
from jaxcur.envs.tabulation import state_code
from jaxcur.envs.task import Task
from jaxcur.learners.sarsa.step import World
from jaxcur.learners.sarsa.tiles import Formula, hashed_slots, normalize, tile_coordinates
from jaxcur.xla.arrays import Array, bucket, pad_rows
from jaxcur.xla.hashing import Words, mix
from jaxcur.xla.indexing import count_up, flat_get, get
from jaxcur.xla.kernel import OneKernel, obstacles

_Arrays = TypeVar("_Arrays")  # A pytree of arrays.

_BUCKET_WIDTH = 12  # In a `StateIndex`, whose buckets hold at most one state on average.
_UNROLLED_INPUTS = 32  # Written out, a sum is faster to run and slower to compile.


class Tables(NamedTuple):
    """A finite deterministic task. Each field is [S, A], and episodes start in state 0."""

    successor: Array
    reward: Array
    terminal: Array
    success: Array | None = None

    @classmethod
    def of(cls, task: Task, states: int, *, with_success: bool = False) -> "Tables":
        """Returns the task's tables, padded to so many states."""
        transitions = task.transitions
        assert transitions
        return cls(
            successor=pad_rows(transitions.successor, states),
            reward=pad_rows(transitions.reward, states),
            terminal=pad_rows(transitions.terminal, states),
            success=pad_rows(transitions.success, states) if with_success else None,
        )


@dataclasses.dataclass(frozen=True)
class TabulatedWorld:
    """A world whose state is a row of the tables.

    Attributes:
      tables: One task's tables, or with `task` those of several tasks, as [tasks, S, A].
      slots: [groups, S, layers, tilings]. None in state space, where a state is its own feature.
      group: The agent's index into `slots`.
      task: The agent's index into stacked tables.
    """

    tables: Tables
    slots: Array | None = None
    group: jax.Array | None = None
    task: jax.Array | None = None

    def reset(self, stream: jax.Array) -> jax.Array:
        return jnp.uint32(0)

    def step(self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array) -> Transition:
        return self.transition(stream, t, state, action)[:3]

    def transition(
        self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array
    ) -> Transition:
        """Like `step`, with the success as a fourth result if the tables have it."""
        index = (state, action) if self.task is None else (self.task, state, action)
        return tuple(flat_get(table, *index) for table in self.tables if table is not None)

    def features(self, state: State) -> jax.Array:
        if self.slots is None or self.group is None:
            return state
        return flat_get(self.slots, self.group, state)


class StateIndex(NamedTuple):
    """A hash table that finds a listed state's number from its code, inside compiled code.

    Only listed states are looked up, so a second hash can stand for the key. The table still works
    if its arrays are lengthened by repeating them, as `with_equal_states` does.
    """

    salts: Array  # [2, words of a code] for the first and the second hash
    buckets: Array  # [a power of two, 2, _BUCKET_WIDTH] second hashes, and the states' numbers

    @classmethod
    def of(cls, codes: np.ndarray) -> "StateIndex":
        """Indexes [states, words] codes. It tries salts until every bucket is usable."""
        rng = np.random.default_rng(0)
        size = bucket(len(codes), 16)
        while True:
            salts = rng.integers(2**32, size=(2, codes.shape[1]), dtype=np.uint32)
            first_hash, second_hash = (_hash(codes, salt[None]) for salt in salts)
            order = np.lexsort([second_hash, first_hash & (size - 1)])
            rows = first_hash[order] & (size - 1)
            second_hash = second_hash[order]
            columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
            are_distinct = (np.diff(rows) | np.diff(second_hash)).all()
            if columns.max() < _BUCKET_WIDTH and are_distinct:
                buckets = np.zeros((size, 2, _BUCKET_WIDTH), np.uint32)
                buckets[rows, 0, columns] = second_hash
                buckets[rows, 1, columns] = order
                return cls(salts, buckets)

    def find(self, group: jax.Array, code: jax.Array) -> jax.Array:
        """Returns the state's number. The fields must be stacked, with a first axis of groups."""
        first_hash, second_hash = _hash(code[None], get(self.salts, group)[:2])
        hashes, numbers = get(self.buckets, group, first_hash & (self.buckets.shape[1] - 1))
        return jnp.where(hashes == second_hash, numbers, 0).sum(dtype=jnp.uint32)


def _hash(codes: Words, salts: Words) -> Words:
    return mix(codes.astype(np.uint32) + salts).sum(axis=1, dtype=np.uint32)


class ListedSlots(NamedTuple):
    """Looks a listed state up, so that a domain uses the same slots as its table would."""

    states: StateIndex
    listed: Array  # [S, layers, tilings]

    def slots(self, group: jax.Array, domain: Domain, state: State) -> jax.Array:
        """Returns [layers, tilings]. The fields must be stacked, with a first axis of groups."""
        return get(self.listed, group, self.states.find(group, state_code(state)))


class ComputedSlots(NamedTuple):
    """Computes a state's slots by tile-coding its observation."""

    columns: Array  # [inputs] where each input is in the observation
    low: Array  # [inputs]
    high: Array  # [inputs]
    clipping: Array  # [2, inputs]
    formulas: Formula  # Fields [layers, ...]
    first_slots: Array  # [layers, tilings] where each tiling begins in the weights

    def slots(self, group: jax.Array, domain: Domain, state: State) -> jax.Array:
        """Returns [layers, tilings]. The fields must be stacked, with a first axis of groups."""
        coder = jax.tree.map(lambda array: get(array, group), self)
        formulas = coder.formulas
        observation = jnp.asarray(domain.observe(state), jnp.float32)
        inputs = observation.at[coder.columns].get(mode="promise_in_bounds")
        normalized = normalize(jnp.clip(inputs, *coder.clipping), coder.low, coder.high, jnp)
        tilings = coder.first_slots.shape[1]
        tiles = tile_coordinates(normalized[None] / formulas.widths, tilings, jnp)
        terms = tiles.astype(jnp.int32).astype(jnp.uint32) * formulas.strides[:, None]
        if len(coder.columns) <= _UNROLLED_INPUTS:
            codes = functools.reduce(operator.add, jnp.unstack(terms, axis=-1))
        else:
            codes = terms.sum(-1, jnp.uint32)
        hashed = hashed_slots(codes, formulas.size[:, None])
        return coder.first_slots + jnp.where(formulas.hashed[:, None], hashed, codes)


# What turns a group's states into features. A `TabulatedWorld` takes an array of slots, a
# `DomainWorld` takes one of the two classes, and in state space the array holds the overlaps.
FeatureData: TypeAlias = Array | ListedSlots | ComputedSlots


@dataclasses.dataclass(frozen=True)
class DomainWorld:
    """A world that calls a domain's own functions.

    Attributes:
      domain: The agent's domain.
      coder: Finds a state's slots. Its fields have a first axis of groups.
      group: The agent's index into `coder`.
    """

    domain: Domain
    coder: ComputedSlots | ListedSlots
    group: jax.Array

    def reset(self, stream: jax.Array) -> State:
        return self.domain.reset(random_key(jnp.stack([stream, jnp.uint32(0)])))

    def step(self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array) -> Transition:
        return self.transition(stream, t, state, action)[:3]

    def transition(
        self, stream: jax.Array, t: jax.Array, state: State, action: jax.Array
    ) -> Transition:
        """Like `step`, with the success as a fourth result."""
        key = random_key(jnp.stack([stream, t + 1]))
        state, reward, terminal, success = dynamics.transition(
            self.domain, key, state, action.astype(jnp.int32)
        )
        return (
            state,
            jnp.asarray(reward, jnp.float32),
            jnp.asarray(terminal, bool),
            jnp.asarray(success, jnp.float32),
        )

    def features(self, state: State) -> jax.Array:
        return self.coder.slots(self.group, self.domain, state)

    def truncated(self, state: State) -> jax.Array:
        return dynamics.truncated(self.domain, state)


def world_in_stack(
    stack: Tables | Stack, features: FeatureData, *, task: jax.Array, group: jax.Array
) -> TabulatedWorld | DomainWorld:
    """Returns the world of an agent that learns on the weights, in a call with several tasks.

    Args:
      stack: The tasks' tables or domains, with a first axis of tasks.
      features: The groups' slots, with a first axis of groups.
      task: The agent's index into `stack`.
      group: The agent's index into `features`.
    """
    if isinstance(features, ComputedSlots | ListedSlots):
        assert isinstance(stack, Stack)
        return DomainWorld(stack.at(task).domain, features, group)
    assert isinstance(stack, Tables)
    return TabulatedWorld(stack, slots=features, group=group, task=task)


def features_shape(world: World) -> tuple[int, int]:
    """Returns the rows and the tilings of the features, in a world whose features are slots."""
    return jax.eval_shape(lambda: world.features(world.reset(jnp.uint32(0)))).shape


def stacked(trees: Sequence[_Arrays]) -> _Arrays:
    """Stacks pytrees of equal shapes along a new first axis. A single tree is not copied."""
    if len(trees) == 1:
        return jax.tree.map(lambda leaf: leaf[None], trees[0])
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def with_equal_states(trees: list[_Arrays]) -> list[_Arrays]:
    """Repeats the rows of each array up to the greatest number of states, so that they stack.

    The last leaf of each tree must have a row for each state.
    """
    states = max(64, *(len(jax.tree.leaves(tree)[-1]) for tree in trees))
    return jax.tree.map(lambda array: np.resize(array, (states, *array.shape[1:])), trees)


def why_not_one_kernel(task: Task) -> str | None:
    """Returns why a CPU cannot run a loop over the task's domain as one kernel, or else None."""

    def play(argument: DomainArgument, words: jax.Array) -> jax.Array:
        domain = argument.domain
        key = random_key(words)

        def step(t: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
            state, total = carry
            state, reward, terminal, *_ = domain.step(key, state, t.astype(jnp.int32))
            # Every result is used, so that the compiler drops no part of the domain.
            used = jnp.sum(domain.observe(state)) + reward + terminal
            return state, total + used.astype(jnp.float32)

        return count_up(0, words[0], step, (domain.reset(key), jnp.float32(0)))[1]

    kernel = OneKernel(play)
    form = DomainArgument.of(task.compiled_form())
    words = np.zeros(2, np.uint32)
    if found := obstacles(kernel.plain.trace(form, words).jaxpr.jaxpr):
        return f"it uses {', '.join(sorted(found))}"
    return "XLA declines" if kernel.chosen(form, words) is kernel.plain else None
