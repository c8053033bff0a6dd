"""The built-in network, and what PPO asks of a user's own."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.arguments import check_names, converted, named_parameters
from jaxcur.envs.observations import typical_range
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, import_named
from jaxcur.learners.actors import gru_step, spanning
from jaxcur.xla.arrays import Array, Tree
from jaxcur.xla.indexing import count_up, get, modify
from jaxcur.xla.kernel import as_kernel

Layer = tuple[Array, Array]  # Weights [inputs, outputs] and biases [outputs].
_ROWS_AT_ONCE = 7  # More are no faster, and take longer to compile.


class Network(Protocol):
    """The calls of a Flax module. Observations are float32, [batch, ...]."""

    def init(self, key: jax.Array, observations: jax.Array, /) -> Tree:
        """Returns new weights."""

    def apply(self, weights: Tree, observations: jax.Array, /) -> tuple[jax.Array, jax.Array]:
        """Returns the actions' logits or means, [batch, actions], and the values, [batch]."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Perceptron:
    """It also takes the places of one-hot features, as integers, in place of the features."""

    inputs: int
    hidden: tuple[int, ...]
    outputs: int
    activation: str
    shared: bool  # Whether the policy and the value have one body.
    memory: int = 0  # The units of a GRU on each body. The heads read both.
    memory_bias: float = 0  # Of its update gates, at first.

    def new_weights(self, rng: np.random.Generator) -> Tree:
        """On the host, since compiling a QR decomposition for each layer takes seconds."""
        top, units = self.hidden[-1], self.memory
        heads = [_layer(rng, top + units, *head) for head in [(self.outputs, 0.01), (1, 1)]]
        sizes = list(itertools.pairwise([self.inputs, *self.hidden]))
        bodies = [[_layer(rng, *size, 2**0.5) for size in sizes] for _ in range(2 - self.shared)]
        if not units:
            return {"bodies": bodies, "heads": heads}
        cells = [
            (_layer(rng, top, 3 * units, 1), _layer(rng, units, 3 * units, 1)[0]) for _ in bodies
        ]
        for (_, biases), _ in cells:
            biases[units : 2 * units] = self.memory_bias
        return {"bodies": bodies, "cells": cells, "heads": heads}

    def with_task_weights(self, weights: Tree, axes: int) -> Tree:
        """Adds weights from the inputs that name a task. They begin at 0, and so change nothing."""
        blank = np.zeros((axes, self.hidden[0]), np.float32)
        return weights | {"tasks": [blank] * len(weights["bodies"])}

    def apply(
        self, weights: Tree, observations: jax.Array, task_inputs: Sequence[jax.Array] = ()
    ) -> tuple[jax.Array, jax.Array]:
        """`task_inputs` are [batch, axes] for the policy and for the critic. By default, all 0."""
        return self._heads(weights, self._bodies(weights, observations, task_inputs))

    def unroll(
        self,
        weights: Tree,
        observations: jax.Array,
        memory: jax.Array,
        firsts: jax.Array,
        task_inputs: Sequence[jax.Array] = (),
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Like `apply` on T steps of B environments. It also returns the memory after them.

        Args:
          observations: [T * B, ...]
          memory: [B, bodies, units]
          firsts: [T, B] whether each begins an episode, which clears the memory.
        """

        def step(
            recurrent: jax.Array, before: jax.Array, given: Tree
        ) -> tuple[jax.Array, jax.Array]:
            after = gru_step(given[0], jnp.where(given[1][:, None], 0, before), recurrent, jnp)
            return after, after

        tops, lasts = [], []
        for index, top in enumerate(self._bodies(weights, observations, task_inputs)):
            layer, recurrent = weights["cells"][index]
            steps = _dense(layer, top).reshape(*firsts.shape, -1), firsts
            last, states = jax.lax.scan(functools.partial(step, recurrent), memory[:, index], steps)
            tops.append(jnp.concatenate([top, states.reshape(len(top), -1)], axis=1))
            lasts.append(last)
        return *self._heads(weights, tops), jnp.stack(lasts, axis=1)

    def _heads(self, weights: Tree, tops: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
        if self.shared:
            joined = jax.tree.map(lambda *x: jnp.concatenate(x, axis=-1), *weights["heads"])
            both = _dense(joined, tops[0])
            return both[:, :-1], both[:, -1]
        outputs, values = map(_dense, weights["heads"], tops)
        return outputs, values[:, 0]

    def _bodies(
        self, weights: Tree, observations: jax.Array, task_inputs: Sequence[jax.Array]
    ) -> list[jax.Array]:
        """Returns the top layer of each body. A shared one gets only the policy's `task_inputs`."""
        activation, tops = getattr(jax.nn, self.activation), []
        for index, (first, *others) in enumerate(weights["bodies"]):
            sums = _dense(first, observations)
            if task_inputs:
                sums += jnp.dot(task_inputs[index], weights["tasks"][index])
            top = activation(sums)
            for layer in others:
                top = activation(_dense(layer, top))
            tops.append(top)
        return tops


def _dense(layer: Layer, x: jax.Array) -> jax.Array:
    weights, biases = layer
    return (jnp.dot(x, weights) if x.dtype == jnp.float32 else sum_rows(weights, x)) + biases[None]


def _layer(rng: np.random.Generator, inputs: int, outputs: int, gain: float) -> Layer:
    """Orthogonal weights, and no biases."""
    q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
    weights = gain * q * np.sign(r.diagonal())
    return (weights if inputs >= outputs else weights.T).astype(np.float32), np.zeros(
        outputs, np.float32
    )


def named_network(given: str | Mapping[str, Any], actions: int) -> Any:
    """Calls it with the table's other keys, and with `actions` if it has that parameter."""
    arguments = {"name": given} if isinstance(given, str) else dict(given)
    if ":" not in (name := str(arguments.pop("name", ""))):
        raise InputError(
            f'network: should be "module:Name", or a table with that as its name, not {given!r:.60}'
        )
    make = import_named("network:", name)
    try:
        check_names(make, arguments)
        arguments |= {"actions": actions} if "actions" in named_parameters(make) else {}
        return make(**converted(make, arguments))
    except Warning:  # The program has made warnings errors.
        raise
    except Exception as error:  # This runs the user's code.
        raise InputError(f"network: {name!r} cannot be made: {error!r}") from None


class ActionScale(NamedTuple):
    """An output x of the network is the action `centre + unit * x`. Fields [actions]"""

    centre: Tree
    unit: Tree


def fitted_scale(tasks: Sequence[Task]) -> ActionScale | None:
    """Returns the scale on which the outputs -1 and 1 span the actions of all tasks.

    The bounds of easier variants are ignored, so that an output means what it does in the final
    task. The result is None where actions are discrete, or are from -1 to 1 already.
    """
    main_tasks = [task for task in tasks if not task.place] or tasks
    bounds = [task.spec.action_bounds for task in main_tasks]
    ranges = np.array([typical_range(each) for each in bounds if each])
    if not ranges.size:
        return None
    low, high = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
    if (low == -1).all() and (high == 1).all():
        return None
    centre, unit = spanning(low, high)
    unit = np.where(high > low, unit, 1)
    return ActionScale(centre.astype(np.float32), unit.astype(np.float32))


def widest_bounds(tasks: Sequence[Task]) -> tuple[tuple[float, ...], ...]:
    """Returns the least and the greatest action of any task, or nothing for discrete actions."""
    bounds = np.array([task.spec.action_bounds for task in tasks if task.spec.action_bounds])
    if not bounds.size:
        return ()
    return tuple(bounds[:, 0].min(axis=0).tolist()), tuple(bounds[:, 1].max(axis=0).tolist())


@jax.custom_vjp
def sum_rows(weights: jax.Array, active: jax.Array) -> jax.Array:
    """Returns [B, width] for weights [inputs, width] and the [B, K] inputs that are 1."""
    batch, count = active.shape
    group = max(size for size in range(1, _ROWS_AT_ONCE + 1) if count % size == 0)

    def add_group(total: jax.Array, columns: jax.Array) -> tuple[jax.Array, None]:
        rows = (weights.at[column].get(mode="promise_in_bounds") for column in columns)
        return functools.reduce(jnp.add, rows, total), None

    zeros = jnp.zeros((batch, weights.shape[1]), weights.dtype)
    return jax.lax.scan(add_group, zeros, active.T.reshape(-1, group, batch))[0]


def _sum_rows_forward(
    weights: jax.Array, active: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    return sum_rows(weights, active), (weights, active)


def _sum_rows_backward(saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, None]:
    weights, active = saved
    return _add_rows(jnp.zeros_like(weights), active, gradient), None


@as_kernel
def _add_rows(total: jax.Array, active: jax.Array, rows: jax.Array) -> jax.Array:
    def add_sample(sample: jax.Array, total: jax.Array) -> jax.Array:
        add = functools.partial(jnp.add, get(rows, sample)[None])
        return count_up(
            0, active.shape[1], lambda k, total: modify(total, add, get(active, sample, k)), total
        )

    return count_up(0, len(active), add_sample, total)


sum_rows.defvjp(_sum_rows_forward, _sum_rows_backward)
