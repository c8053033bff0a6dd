"""Indexing by slices with unsigned starts, which XLA turns into plain loads and stores."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxcur.xla.arrays import Array, Index

Carry = TypeVar("Carry")


def _starts(array: Array, index: tuple[Index, ...]) -> list[jax.Array]:
    return [jnp.uint32(i) for i in (*index, *[0] * (array.ndim - len(index)))]


def get(array: Array, *index: Index) -> jax.Array:
    """`array[index]` for indices that are in range."""
    rest = array.shape[len(index) :]
    return lax.dynamic_slice(array, _starts(array, index), (1,) * len(index) + rest).reshape(rest)


@jax.jit
def flat_get(array: Array, *index: Index) -> jax.Array:
    """Like `get`, for an array that all agents under `vmap` share.

    It makes one index of several. A GPU would spend a kernel on stacking them.
    """
    place = jnp.uint32(index[0])
    for size, inner in zip(array.shape[1:], index[1:], strict=False):
        place = place * size + jnp.uint32(inner)
    return get(array.reshape(-1, *array.shape[len(index) :]), place)


@jax.custom_batching.custom_vmap
def own_get(array: jax.Array, place: jax.Array) -> jax.Array:
    """`array.ravel()[place]`, for an array of which each agent under `vmap` has its own.

    It makes one index of the agent's and the place, for the reason given in `flat_get`.
    """
    return get(array.ravel(), place)


@own_get.def_vmap
def _own_get_of_all(
    agents: int, is_batched: list[bool], array: jax.Array, place: jax.Array
) -> tuple[jax.Array, bool]:
    own_size = array.size // agents if is_batched[0] else 0
    places = jnp.arange(agents, dtype=jnp.uint32) * own_size + place
    return jax.vmap(functools.partial(get, array.ravel()))(places), True


def put(array: Array, value: Array, *index: Index) -> jax.Array:
    """`array.at[index].set(value)` for indices that are in range."""
    block = lax.expand_dims(jnp.asarray(value, array.dtype), range(len(index)))
    return lax.dynamic_update_slice(array, block, _starts(array, index))


def count_up(
    start: Index, stop: Index, body: Callable[[jax.Array, Carry], Carry], carry: Carry
) -> Carry:
    """`fori_loop` over uint32, whether or not JAX's default integers are 64 bits wide."""
    return lax.fori_loop(jnp.uint32(start), jnp.uint32(stop), body, carry)


def repeat(count: int, body: Callable[[jax.Array, Carry], Carry], carry: Carry) -> Carry:
    """A loop whose trip count XLA knows, so that an accelerator's host need not wait for it."""
    return lax.scan(lambda c, i: (body(i, c), None), carry, jnp.arange(count, dtype=jnp.uint32))[0]


def modify(array: Array, change: Callable[[jax.Array], jax.Array], *index: Index) -> jax.Array:
    """Replaces `array[index]`, with its leading axes kept at length 1, by `change` of it."""
    starts = _starts(array, index)
    block = lax.dynamic_slice(array, starts, (1,) * len(index) + array.shape[len(index) :])
    return lax.dynamic_update_slice(array, change(block), starts)
