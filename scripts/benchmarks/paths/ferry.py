"""A user's own noisy domain, which no table can hold: a ferry crosses a river in gusts."""

import chex
import jax
import jax.numpy as jnp

import jaxcur

_STROKES = ((1.0, 0.0), (0.0, 1.0), (0.0, -1.0), (0.0, 0.0))


@chex.dataclass(frozen=True)
class Ferry:
    """The state is the share of the river that is crossed, and the drift from the far pier."""

    stroke: chex.Array  # The share of the river that one stroke crosses.
    current: chex.Array  # The drift in each step.

    actions = ("across", "downstream", "upstream", "rest")
    variables = (jaxcur.Variable("crossed", 0, 1), jaxcur.Variable("drift", -1, 1))

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.array([0.0, 0.2]) * jax.random.uniform(key, minval=-1, maxval=1)

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        gust = 0.03 * jax.random.uniform(key, minval=-1, maxval=1)
        push = self.stroke * jnp.array(_STROKES)[action]
        moved = state + push + jnp.array([0.0, 1.0]) * (self.current + gust)
        state = jnp.clip(moved, jnp.array([0.0, -1.0]), 1.0)
        has_landed = (state[0] >= 1) & (jnp.abs(state[1]) < 0.3)
        return state, jnp.float32(-1), has_landed

    def observe(self, state: jax.Array) -> jax.Array:
        return state


def river(width: float, current: float) -> Ferry:
    """Returns the ferry on a river that is `width` strokes wide."""
    return Ferry(stroke=jnp.float32(1 / width), current=jnp.float32(current))
