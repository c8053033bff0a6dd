"""PPO's random numbers."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxcur.envs.tracing import random_key
from jaxcur.tasks.buffer import TaskBuffer, TaskValue
from jaxcur.xla.hashing import mix

_MOST_COMPARED = 512  # Past so many tasks, a binary search is faster.


def drawn_tasks(key: jax.Array, buffer: TaskBuffer, *shape: int) -> TaskValue:
    slots = _drawn_slots(key, jnp.asarray(buffer.probs, jnp.float32), *shape)
    return jax.tree.map(
        lambda x: jnp.asarray(x).at[slots].get(mode="promise_in_bounds"), buffer.tasks
    )


def _drawn_slots(key: jax.Array, probs: jax.Array, *shape: int) -> jax.Array:
    if len(probs) > _MOST_COMPARED:
        totals = jnp.cumsum(probs)
        return jnp.searchsorted(totals[:-1], uniform(key, *shape) * totals[-1], "right").astype(
            jnp.int32
        )
    edges = lax.expand_dims(jnp.cumsum(probs)[:-1], range(len(shape)))
    return (edges <= uniform(key, *shape)[..., None]).sum(axis=-1, dtype=jnp.int32)


def key_for(seed: jax.Array, purpose: int) -> jax.Array:
    return jax.random.fold_in(random_key(seed), purpose)


def evaluation_keys(seed: jax.Array, episodes: int) -> jax.Array:
    """For the episodes' resets."""
    return jax.random.split(key_for(seed, 0), episodes)


def _words(key: jax.Array, *shape: int) -> jax.Array:
    """Hashes a counter, which on a CPU costs far less than JAX's generator."""
    first, second = jax.random.key_data(key)
    return mix(first + mix(second ^ jnp.arange(math.prod(shape), dtype=jnp.uint32))).reshape(shape)


def uniform(key: jax.Array, *shape: int) -> jax.Array:
    return (_words(key, *shape) >> 8).astype(jnp.float32) / 2**24


def many_keys(key: jax.Array, *shape: int) -> jax.Array:
    return random_key(_words(key, *shape, 2))


def shuffled(count: int, key: jax.Array) -> jax.Array:
    """Returns a random order of `count` things without a sort, by a Feistel network on a grid."""
    rows = max(size for size in range(1, math.isqrt(count) + 1) if count % size == 0)
    columns = count // rows
    row, column = jnp.divmod(jnp.arange(count, dtype=jnp.uint32), jnp.uint32(columns))
    for first, second in _words(key, 3, 2):
        row = (row + mix(column ^ first) % rows) % rows
        column = (column + mix(row ^ second) % columns) % columns
    return row * columns + column
