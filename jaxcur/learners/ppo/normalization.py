"""Running statistics of observations and of returns. Only an update changes them."""

from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.xla.arrays import Tree

CLIP = 10.0  # In standard deviations.


class Moments(NamedTuple):
    samples: Tree
    mean: Tree
    variance: Tree

    @classmethod
    def empty(cls, *shape: int) -> "Moments":
        return cls(np.float32(0), np.zeros(shape, np.float32), np.ones(shape, np.float32))

    def with_batch(self, values: jax.Array) -> "Moments":
        """Takes [samples, ...]."""
        samples = self.samples + len(values)
        share, shift = len(values) / samples, values.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * values.var(axis=0)
        return Moments(samples, self.mean + share * shift, variance)

    def centre_and_deviation(
        self, least: tuple[float, ...], xp: ModuleType = jnp
    ) -> tuple[Tree, Tree]:
        """Where the `least` deviation is 0, they change nothing."""
        floor = np.array(least, np.float32)
        deviation = xp.maximum(xp.sqrt(self.variance), floor)
        return xp.where(floor > 0, self.mean, 0), xp.where(floor > 0, deviation, 1)


def standardized(inputs: jax.Array, moments: Moments, least: tuple[float, ...]) -> jax.Array:
    centre, deviation = moments.centre_and_deviation(least)
    return jnp.clip((inputs - centre[None]) / deviation[None], -CLIP, CLIP)


def scaled_rewards(
    rewards: jax.Array, ended: jax.Array, sums: jax.Array, moments: Moments, gamma: float
) -> tuple[jax.Array, jax.Array, Moments]:
    """Divides [T, E] rewards by the deviation of the discounted sums of each episode's so far.

    It also returns the next [E] `sums`, and the moments with this rollout in them.
    """

    def add(before: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        after = gamma * before + step[0]
        return jnp.where(step[1], 0, after), after

    sums, each = jax.lax.scan(add, sums, (rewards, ended))
    moments = moments.with_batch(each.ravel())
    return jnp.clip(rewards / jnp.sqrt(moments.variance + 1e-8), -CLIP, CLIP), sums, moments
