"""PPO's equations for one agent, and the running statistics that scale its inputs and rewards.

In shapes, B is a batch of states, T the steps of a rollout, and E the environments.
"""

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
CLIP = 10.0  # Inputs and rewards are clipped at so many standard deviations.


class Distribution(NamedTuple):
    """A policy in each of B states: a softmax over logits or, with `log_std`, a Gaussian."""

    outputs: jax.Array  # [B, actions], or [B, choices, actions] where an action is several
    log_std: jax.Array | None  # [actions]

    def act(self, noise: jax.Array) -> jax.Array:
        """Draws actions. `noise` is uniform, [B] or [B, choices], or normal, [B, actions]."""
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
        """Returns the best action in each state, or the Gaussian's mean."""
        if self.log_std is not None:
            return self.outputs
        return self.outputs.argmax(axis=-1).astype(jnp.int32)

    def log_prob(self, actions: jax.Array) -> jax.Array:
        """Returns the [B] log probabilities, or log densities, of an action in each state."""
        if self.outputs.ndim == 3:
            return jax.vmap(Distribution.log_prob, 1)(self, actions).sum(axis=0)
        if self.log_std is None:
            taken = actions[:, None] == jnp.arange(self.outputs.shape[1])[None]
            return jnp.where(taken, jax.nn.log_softmax(self.outputs), 0).sum(axis=1)
        distance = (actions - self.outputs) * jnp.exp(-self.log_std)[None]
        return (-(distance**2) / 2 - self.log_std[None] - math.log(math.tau) / 2).sum(axis=1)

    def entropy(self) -> jax.Array:
        """Returns the mean entropy over the states."""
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
    """Splits the logits of a MultiDiscrete action into [B, choices, the largest choice].

    The padding is ruled out. Without `choices`, the logits stay as they are.
    """
    if not choices:
        return logits
    sizes = np.array(choices)[:, None]
    options = np.arange(max(choices))[None]
    columns = np.cumsum(sizes)[:, None] - sizes + np.minimum(options, sizes - 1)
    return jnp.where((options < sizes)[None], logits[:, columns], RULED_OUT)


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
    """Generalized advantage estimation (Schulman et al., 2015, arXiv 1506.02438).

    A(t) = δ(t) + gamma λ A(t + 1) within an episode, where δ(t) = r(t) + gamma V(t + 1) - V(t).

    Args:
      rewards: [T, E] each step's reward.
      values: [T + 1, E] the value of the state before each step, and of the state after the last.
      ended: [T, E] whether a step ended its episode, in a terminal state or at the time limit.
      cut_values: [T, E] the value of the state in which the time limit ended an episode, and else
        0.
      gamma: The discount.
      lambda_: How far an error reaches back. At 0 the advantage is the one-step error.
      unroll: How many steps are taken in one trip of the compiled loop.

    Returns:
      The [T, E] advantages.
    """
    chex.assert_equal_shape([rewards, values[1:], ended, cut_values])
    errors = rewards + gamma * jnp.where(ended, cut_values, values[1:]) - values[:-1]

    def earlier(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        error, has_ended = step
        advantage = error + gamma * lambda_ * jnp.where(has_ended, 0, later)
        return advantage, advantage

    last = jnp.zeros_like(errors[0])
    return jax.lax.scan(earlier, last, (errors, ended), reverse=True, unroll=unroll)[1]


def episode_sums(
    before: jax.Array, values: jax.Array, ended: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Sums [T, E] values within each episode, going on from the [E] sums `before`.

    Returns:
      The [E] sums of the episodes still under way, and the [T, E] sums after each step.
    """

    def add(sums: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        value, has_ended = step
        return jnp.where(has_ended, 0, sums + value), sums + value

    return jax.lax.scan(add, before, (values, ended))


def bound_loss(means: jax.Array, low: jax.Array, high: jax.Array, unit: jax.Array) -> jax.Array:
    """The mean squared distance by which [B, actions] means pass their bounds, in units of `unit`.

    Far past a bound, every draw is clipped to the same action. The policy gradient is then 0, so
    nothing else would bring a mean back when a harder task needs a gentler action.
    """
    excess = jnp.maximum(jnp.maximum(low[None] - means, means - high[None]), 0)
    return ((excess / unit[None]) ** 2).sum(axis=1).mean()


def clipped_objective(log_ratios: jax.Array, advantages: jax.Array, clip: float) -> jax.Array:
    """Equation 7 of the PPO paper: the mean of min(r A, clip(r, 1 - ε, 1 + ε) A).

    Args:
      log_ratios: [B] log r, each action's log probability now, less that when it was taken.
      advantages: [B] A.
      clip: ε.
    """
    chex.assert_rank([log_ratios, advantages], 1)
    ratios = jnp.exp(log_ratios)
    return jnp.minimum(ratios * advantages, ratios.clip(1 - clip, 1 + clip) * advantages).mean()


class Moments(NamedTuple):
    """The running mean and variance of all samples so far. Only an update changes them."""

    samples: Tree
    mean: Tree
    variance: Tree

    @classmethod
    def empty(cls, *shape: int) -> "Moments":
        return cls(np.float32(0), np.zeros(shape, np.float32), np.ones(shape, np.float32))

    def with_batch(self, values: jax.Array) -> "Moments":
        """Returns the moments with [samples, ...] more values in them."""
        samples = self.samples + len(values)
        share = len(values) / samples
        shift = values.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * values.var(axis=0)
        return Moments(samples, self.mean + share * shift, variance)

    def centre_and_deviation(
        self, least: tuple[float, ...], xp: ModuleType = jnp
    ) -> tuple[Tree, Tree]:
        """Returns what to subtract from each input, and what to divide it by.

        No deviation is below its entry in `least`. An input whose entry is 0 is left as it is.
        """
        floor = np.array(least, np.float32)
        deviation = xp.maximum(xp.sqrt(self.variance), floor)
        return xp.where(floor > 0, self.mean, 0), xp.where(floor > 0, deviation, 1)


def standardized(inputs: jax.Array, moments: Moments, least: tuple[float, ...]) -> jax.Array:
    """Centres, scales and clips [B, inputs], as `Moments.centre_and_deviation` says."""
    centre, deviation = moments.centre_and_deviation(least)
    return jnp.clip((inputs - centre[None]) / deviation[None], -CLIP, CLIP)


def scaled_rewards(
    rewards: jax.Array, ended: jax.Array, sums: jax.Array, moments: Moments, gamma: float
) -> tuple[jax.Array, jax.Array, Moments]:
    """Divides rewards by the running standard deviation of the episodes' discounted sums.

    Args:
      rewards: [T, E] each step's reward.
      ended: [T, E] whether a step ended its episode.
      sums: [E] the discounted sum of each episode's rewards before this rollout.
      moments: The moments of all earlier sums.
      gamma: The discount.

    Returns:
      The scaled rewards, the sums after this rollout, and the moments with this rollout in them.
    """

    def add(before: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        reward, has_ended = step
        after = gamma * before + reward
        return jnp.where(has_ended, 0, after), after

    sums, step_sums = jax.lax.scan(add, sums, (rewards, ended))
    moments = moments.with_batch(step_sums.ravel())
    return jnp.clip(rewards / jnp.sqrt(moments.variance + 1e-8), -CLIP, CLIP), sums, moments
