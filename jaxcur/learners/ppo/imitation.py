"""Behaviour cloning between PPO's updates, with PPO's own optimizer."""

import functools
from typing import NamedTuple

import jax
import optax

from jaxcur.learners.ppo.algorithm import Algorithm, Weights
from jaxcur.xla.arrays import Array, Tree


class Examples(NamedTuple):
    """Fields [minibatches, steps, rows, ...]. A row goes on from one minibatch to the next."""

    inputs: Tree
    actions: Tree
    firsts: Tree  # Whether each begins an episode.


@functools.partial(jax.jit, static_argnums=0)
def imitate(
    algorithm: Algorithm, weights: Weights, opt_state: optax.OptState, batch: Examples, count: Array
) -> tuple[Weights, optax.OptState]:
    """Descends on the first `count` minibatches. The actions' spread is left to PPO."""

    def loss(network: Tree, memory: Tree, minibatch: Examples) -> tuple[jax.Array, Tree]:
        inputs, actions, firsts = (x.reshape(-1, *x.shape[2:]) for x in minibatch)
        own = weights._replace(network=network)
        policy, _, memory = algorithm.forward(own, inputs, memory, firsts)
        return -policy.log_prob(actions).mean(), memory

    def descend(number: jax.Array, carry: Tree) -> Tree:
        trainable, opt_state, memory = carry
        minibatch = Examples._make(x[number] for x in batch)
        slopes, memory = jax.grad(loss, has_aux=True)(trainable.network, memory, minibatch)
        gradient = Weights(slopes, jax.tree.map(jax.numpy.zeros_like, trainable.log_std))
        rate = algorithm.settings.learning_rate
        return *algorithm.descended(trainable, opt_state, gradient, rate), memory

    first = weights.trainable, opt_state, algorithm.no_memory(batch.firsts.shape[2])
    trained, opt_state, _ = jax.lax.fori_loop(0, count, descend, first)
    return weights._replace(network=trained.network), opt_state
