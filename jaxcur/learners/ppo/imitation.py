"""Behaviour cloning between PPO's updates, with PPO's own optimizer."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxcur.learners.ppo.algorithm import Algorithm, Weights
from jaxcur.xla.arrays import Array, Tree

_LEAST_SPREAD = 0.1  # Of the first. A demonstration may have none, and PPO needs some.


class Examples(NamedTuple):
    """Fields [minibatches, steps, rows, ...]. A row goes on from one minibatch to the next."""

    inputs: Tree
    actions: Tree
    firsts: Tree  # Whether each begins an episode.


@functools.partial(jax.jit, static_argnums=0)
def imitate(
    algorithm: Algorithm,
    weights: Weights,
    opt_state: optax.OptState,
    batch: Examples,
    count: Array,
    fits_spread: Array,
) -> tuple[Weights, optax.OptState]:
    """Descends on the first `count` minibatches.

    If it `fits_spread`, that of continuous actions falls to the examples' own about the policy's
    means. Adam would take dozens of calls for that.
    """

    def loss(network: Tree, memory: Tree, minibatch: Examples) -> tuple[jax.Array, Tree]:
        inputs, actions, firsts = (x.reshape(-1, *x.shape[2:]) for x in minibatch)
        own = weights._replace(network=network)
        policy, _, memory = algorithm.forward(own, inputs, memory, firsts)
        squares = ((actions - policy.outputs) ** 2).mean(axis=0) if algorithm.continuous else 0
        return -policy.log_prob(actions).mean(), (memory, squares)

    def descend(number: jax.Array, carry: Tree) -> Tree:
        trainable, opt_state, memory, total = carry
        minibatch = Examples._make(x[number] for x in batch)
        slope_of = jax.grad(loss, has_aux=True)
        slopes, (memory, squares) = slope_of(trainable.network, memory, minibatch)
        gradient = Weights(slopes, jax.tree.map(jnp.zeros_like, trainable.log_std))
        rate = algorithm.settings.learning_rate
        return *algorithm.descended(trainable, opt_state, gradient, rate), memory, total + squares

    memory, zeros = algorithm.no_memory(batch.firsts.shape[2]), np.zeros(algorithm.actions, "f4")
    first = weights.trainable, opt_state, memory, zeros
    trained, opt_state, _, total = jax.lax.fori_loop(0, count, descend, first)
    if (log_std := weights.log_std) is not None:
        unit = weights.action_scale.unit if weights.action_scale else 1
        least = _LEAST_SPREAD * algorithm.settings.initial_std
        fitted = jnp.maximum(jnp.sqrt(total / count) / unit, least)
        log_std = jnp.where(fits_spread, jnp.minimum(log_std, jnp.log(fitted)), log_std)
    return weights._replace(network=trained.network, log_std=log_std), opt_state
