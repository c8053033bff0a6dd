"""A first layer on one-hot inputs, as a sum of rows. On a CPU that beats the matrix product."""

import functools

import jax
import jax.numpy as jnp

from jaxcur.xla.indexing import count_up, get, modify
from jaxcur.xla.kernel import as_kernel

_ROWS_AT_ONCE = 7  # More are no faster, and take longer to compile.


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


def _forward(weights: jax.Array, active: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    return sum_rows(weights, active), (weights, active)


def _backward(saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, None]:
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


sum_rows.defvjp(_forward, _backward)
