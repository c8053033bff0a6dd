"""PPO's equations, for one agent."""

import math
from types import ModuleType
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.xla.arrays import Tree

RULED_OUT = -1e9  # The logit of an action that is not allowed.
# Up to so many actions, a draw is fastest as one fused sum, although that is quadratic in them.
FEW_ACTIONS = 64
CLIP = 10.0  # In standard deviations.


class Distribution(NamedTuple):
    """A policy's choice in each of B states: among logits, or with `log_std` about means."""

    outputs: jax.Array  # [B, actions], or [B, choices, actions] where an action is several
    log_std: jax.Array | None  # [actions]

    def act(self, noise: jax.Array) -> jax.Array:
        """`noise` is uniform, [B] or [B, choices], or standard normal, [B, actions]."""
        if self.outputs.ndim == 3:
            return jax.vmap(Distribution.act, 1, 1)(self, noise)
        if self.log_std is not None:
            return self.outputs + jnp.exp(self.log_std)[None] * noise
        count = self.outputs.shape[1]
        if count > FEW_ACTIONS:
            return _drawn_among_many(jax.nn.softmax(self.outputs), noise)
        earlier = jnp.triu(jnp.ones((count, count - 1), bool))[None]
        below = jnp.where(earlier, jax.nn.softmax(self.outputs)[:, :, None], 0).sum(axis=1)
        return (below <= noise[:, None]).sum(axis=1, dtype=jnp.int32)

    def most_likely(self) -> jax.Array:
        return (
            self.outputs.argmax(axis=-1).astype(jnp.int32) if self.log_std is None else self.outputs
        )

    def log_prob(self, actions: jax.Array) -> jax.Array:
        if self.outputs.ndim == 3:
            return jax.vmap(Distribution.log_prob, 1)(self, actions).sum(axis=0)
        if self.log_std is None:
            taken = actions[:, None] == jnp.arange(self.outputs.shape[1])[None]
            return jnp.where(taken, jax.nn.log_softmax(self.outputs), 0).sum(axis=1)
        distance = (actions - self.outputs) * jnp.exp(-self.log_std)[None]
        return (-(distance**2) / 2 - self.log_std[None] - math.log(math.tau) / 2).sum(axis=1)

    def entropy(self) -> jax.Array:
        """The mean over the states."""
        if self.outputs.ndim == 3:
            return jax.vmap(Distribution.entropy, 1)(self).sum()
        if self.log_std is not None:
            return (self.log_std + math.log(math.tau * math.e) / 2).sum()
        log_probs = jax.nn.log_softmax(self.outputs)
        return -(jnp.exp(log_probs) * log_probs).sum(axis=1).mean()


def _drawn_among_many(probs: jax.Array, noise: jax.Array) -> jax.Array:
    """Draws from [B, actions] probabilities by [B] uniform noise, at a cost linear in both."""
    # The sums are taken as a tree, so rounding may raise one at an action that is ruled out.
    totals = jnp.where(probs > 0, jnp.cumsum(probs, axis=1), 0)
    is_past = totals > (noise * totals.max(axis=1))[:, None]
    return is_past.argmax(axis=1).astype(jnp.int32)


def by_choice(logits: jax.Array, choices: tuple[int, ...]) -> jax.Array:
    """Gives each of any `choices` a row of its own, padded to the longest."""
    if not choices:
        return logits
    sizes, places = np.array(choices)[:, None], np.arange(max(choices))[None]
    columns = np.cumsum(sizes)[:, None] - sizes + np.minimum(places, sizes - 1)
    return jnp.where((places < sizes)[None], logits[:, columns], RULED_OUT)


def advantages(
    rewards: jax.Array,
    values: jax.Array,
    ended: jax.Array,
    cut_values: jax.Array,
    *,
    gamma: float,
    lambda_: float,
    unroll: int = 1,
) -> jax.Array:
    """Generalized advantage estimation (arXiv 1506.02438), over T steps of E environments.

    Args:
      rewards: [T, E]
      values: [T + 1, E] of the state before each step, and of the one after the last.
      ended: [T, E] whether a step ended its episode, in a terminal state or at the time limit.
      cut_values: [T, E] the value of the state in which the time limit ended it, and else 0.
    """
    chex.assert_equal_shape([rewards, values[1:], ended, cut_values])
    errors = rewards + gamma * jnp.where(ended, cut_values, values[1:]) - values[:-1]

    def earlier(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        advantage = step[0] + gamma * lambda_ * jnp.where(step[1], 0, later)
        return advantage, advantage

    last = jnp.zeros_like(errors[0])
    return jax.lax.scan(earlier, last, (errors, ended), reverse=True, unroll=unroll)[1]


def episode_sums(
    before: jax.Array, values: jax.Array, ended: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Adds [T, E] values to the episodes' [E] sums. Returns the last sums, and each step's."""

    def add(sums: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return jnp.where(step[1], 0, sums + step[0]), sums + step[0]

    return jax.lax.scan(add, before, (values, ended))


def bound_loss(means: jax.Array, low: jax.Array, high: jax.Array, unit: jax.Array) -> jax.Array:
    """The squared distance of [B, actions] means from their [actions] bounds, in these units.

    Far past a bound, every draw is clipped to the same action. The policy gradient is then 0, so
    nothing else would bring a mean back when a harder task needs a gentler action.
    """
    excess = jnp.maximum(jnp.maximum(low[None] - means, means - high[None]), 0)
    return ((excess / unit[None]) ** 2).sum(axis=1).mean()


def clipped_objective(log_ratios: jax.Array, advantages: jax.Array, clip: float) -> jax.Array:
    """Equation 7 of the PPO paper."""
    chex.assert_rank([log_ratios, advantages], 1)
    ratios = jnp.exp(log_ratios)
    return jnp.minimum(ratios * advantages, ratios.clip(1 - clip, 1 + clip) * advantages).mean()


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
