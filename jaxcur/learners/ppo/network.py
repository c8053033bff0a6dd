"""The built-in network, and what PPO asks of a user's own."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.learners.actors import gru_step
from jaxcur.learners.ppo.embedding import sum_rows
from jaxcur.xla.arrays import Array, Tree

Layer = tuple[Array, Array]  # Weights [inputs, outputs] and biases [outputs].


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
