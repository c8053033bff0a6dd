"""PPO's built-in network, what PPO asks of a user's own, and the scale of a network's actions."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.arguments import check_names, converted, named_parameters
from jaxcur.envs.observations import Bounds, typical_range
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, import_named
from jaxcur.learners.actors import gru_step, spanning
from jaxcur.xla.arrays import Array, Tree
from jaxcur.xla.indexing import count_up, get, modify
from jaxcur.xla.kernel import as_kernel

Layer = tuple[Array, Array]  # Weights [inputs, outputs] and biases [outputs].
_ROWS_AT_ONCE = 7  # `sum_rows` is no faster with more, and takes longer to compile.


class Network(Protocol):
    """The calls of a Flax module. Observations are float32, [batch, ...]."""

    def init(self, key: jax.Array, observations: jax.Array, /) -> Tree:
        """Returns new weights."""

    def apply(self, weights: Tree, observations: jax.Array, /) -> tuple[jax.Array, jax.Array]:
        """Returns the actions' logits or means, [batch, actions], and the values, [batch]."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Perceptron:
    """The built-in network: dense hidden layers, perhaps a GRU, and heads for policy and value.

    Its observations are float32 features or, for one-hot features, the integer indices of the ones.
    """

    inputs: int
    hidden: tuple[int, ...]
    outputs: int
    activation: str
    shared: bool  # Whether the policy and the value have one body.
    memory: int = 0  # The units of a GRU on each body. The heads read both.
    memory_bias: float = 0  # The initial bias of the GRU's update gates.

    @property
    def bodies(self) -> int:
        """The number of stacks of hidden layers: the policy's, and perhaps the critic's own."""
        return 1 if self.shared else 2

    def new_weights(self, rng: np.random.Generator) -> Tree:
        """Draws weights in NumPy, since compiling each layer's QR decomposition takes seconds."""
        top = self.hidden[-1]
        units = self.memory
        heads = [
            _layer(rng, top + units, self.outputs, gain=0.01),
            _layer(rng, top + units, 1, gain=1),
        ]
        sizes = list(itertools.pairwise([self.inputs, *self.hidden]))
        bodies = [[_layer(rng, *size, gain=2**0.5) for size in sizes] for _ in range(self.bodies)]
        if not units:
            return {"bodies": bodies, "heads": heads}
        cells = [
            (_layer(rng, top, 3 * units, gain=1), _layer(rng, units, 3 * units, gain=1)[0])
            for _ in bodies
        ]
        for (_, biases), _ in cells:
            biases[units : 2 * units] = self.memory_bias
        return {"bodies": bodies, "cells": cells, "heads": heads}

    def with_task_weights(self, weights: Tree, axes: int) -> Tree:
        """Adds first-layer weights for `TaskInputs`. They begin at 0, and so change nothing yet."""
        blank = np.zeros((axes, self.hidden[0]), np.float32)
        return weights | {"tasks": [blank] * len(weights["bodies"])}

    def apply(
        self, weights: Tree, observations: jax.Array, task_inputs: Sequence[jax.Array] = ()
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the [batch, outputs] logits or means, and the [batch] values.

        `task_inputs` holds a [batch, axes] array for the policy and one for the critic. Leaving
        them out is the same as passing zeros.
        """
        return self._heads(weights, self._bodies(weights, observations, task_inputs))

    def unroll(
        self,
        weights: Tree,
        observations: jax.Array,
        memory: jax.Array,
        firsts: jax.Array,
        task_inputs: Sequence[jax.Array] = (),
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Like `apply`, for a recurrent network on T steps of B environments.

        Args:
          weights: The network's weights.
          observations: [T * B, ...] in order of time.
          memory: [B, bodies, units] before the first step.
          firsts: [T, B] whether each observation begins an episode, which clears the memory.
          task_inputs: As for `apply`.

        Returns:
          The [T * B, outputs] logits or means, the [T * B] values, and the memory after the last
          step.
        """

        def step(
            recurrent: jax.Array, before: jax.Array, inputs: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            projected, is_first = inputs
            after = gru_step(projected, jnp.where(is_first[:, None], 0, before), recurrent, jnp)
            return after, after

        tops = []
        lasts = []
        for index, top in enumerate(self._bodies(weights, observations, task_inputs)):
            layer, recurrent = weights["cells"][index]
            steps = _dense(layer, top).reshape(*firsts.shape, -1), firsts
            last, states = jax.lax.scan(functools.partial(step, recurrent), memory[:, index], steps)
            tops.append(jnp.concatenate([top, states.reshape(len(top), -1)], axis=1))
            lasts.append(last)
        return *self._heads(weights, tops), jnp.stack(lasts, axis=1)

    def _heads(self, weights: Tree, tops: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
        """Returns the policy's outputs and the values, from the top layer of each body."""
        if self.shared:
            joined = jax.tree.map(lambda *x: jnp.concatenate(x, axis=-1), *weights["heads"])
            both = _dense(joined, tops[0])
            return both[:, :-1], both[:, -1]
        outputs, values = map(_dense, weights["heads"], tops)
        return outputs, values[:, 0]

    def _bodies(
        self, weights: Tree, observations: jax.Array, task_inputs: Sequence[jax.Array]
    ) -> list[jax.Array]:
        """Returns each body's top layer. A shared body gets only the policy's `task_inputs`."""
        activation = getattr(jax.nn, self.activation)
        tops = []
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
    """Returns a new layer, with orthogonal weights times `gain`, and biases of 0."""
    q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
    weights = gain * q * np.sign(r.diagonal())
    if inputs < outputs:
        weights = weights.T
    return weights.astype(np.float32), np.zeros(outputs, np.float32)


def named_network(setting: str | Mapping[str, Any], actions: int) -> Any:
    """Makes the user's network that the key `network` of `[agent]` names.

    Args:
      setting: "module:Name", or a table with that as its `name` and arguments as its other keys.
      actions: The number of outputs, which is passed on if there is a parameter `actions`.

    Raises:
      InputError: If the network cannot be imported or made.
    """
    arguments: dict[str, Any] = {"name": setting} if isinstance(setting, str) else dict(setting)
    if ":" not in (name := str(arguments.pop("name", ""))):
        raise InputError(
            'network: should be "module:Name", or a table with that as its name, '
            f"not {setting!r:.60}"
        )
    make = import_named("network:", name)
    try:
        check_names(make, arguments)
        if "actions" in named_parameters(make):
            arguments["actions"] = actions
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
    ranges = list(map(typical_range, _action_bounds(main_tasks)))
    if not ranges:
        return None
    low, high = _span(ranges)
    if (low == -1).all() and (high == 1).all():
        return None
    centre, unit = spanning(low, high)
    unit = np.where(high > low, unit, 1)
    return ActionScale(centre.astype(np.float32), unit.astype(np.float32))


def widest_bounds(tasks: Sequence[Task]) -> tuple[tuple[float, ...], ...]:
    """Returns the least and the greatest action of any task, or nothing for discrete actions."""
    if not (bounds := _action_bounds(tasks)):
        return ()
    low, high = _span(bounds)
    return tuple(low.tolist()), tuple(high.tolist())


def _action_bounds(tasks: Sequence[Task]) -> list[Bounds]:
    return [task.spec.action_bounds for task in tasks if task.spec.action_bounds]


def _span(ranges: Sequence[Bounds]) -> Bounds:
    """Returns the narrowest range of each action that holds all of these ranges."""
    stacked: np.ndarray = np.array(ranges)
    return stacked[:, 0].min(axis=0), stacked[:, 1].max(axis=0)


@jax.custom_vjp
def sum_rows(weights: jax.Array, active: jax.Array) -> jax.Array:
    """Multiplies one-hot inputs by weights as a sum of rows, which is faster on a CPU.

    Args:
      weights: [inputs, width] a first layer's weights.
      active: [batch, K] the indices of the inputs that are 1.

    Returns:
      The [batch, width] products.
    """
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
    """Adds each sample's row to the rows of `total` that are active in that sample."""

    def add_sample(sample: jax.Array, total: jax.Array) -> jax.Array:
        add = functools.partial(jnp.add, get(rows, sample)[None])
        return count_up(
            0, active.shape[1], lambda k, total: modify(total, add, get(active, sample, k)), total
        )

    return count_up(0, len(active), add_sample, total)


sum_rows.defvjp(_sum_rows_forward, _sum_rows_backward)
