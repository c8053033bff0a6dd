"""A network's inputs: the features of an observation, and an episode's last few steps.

Training computes them in JAX and a saved policy in NumPy, so functions take either module as `xp`.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxcur.envs.minigrid import encoding


class Scaled(NamedTuple):
    """Features of numbers: each is one variable scaled, or a flag of whether it is in a range.

    A variable that is absent, and so is NaN, gives 0.
    """

    column: Any  # [features] which variable of the observation each feature reads
    centre: Any
    scale: Any
    least: Any  # Where this is not NaN, the feature is 1 from here to `greatest`.
    greatest: Any

    def dense(self, observation: Any, xp: ModuleType) -> Any:
        """Turns [variables] into [features]. In NumPy, both may have a batch as a first axis."""
        # Indexing a batch would lay it out by columns, which later products round differently.
        is_batch = observation.ndim > 1
        values = observation.take(self.column, axis=1) if is_batch else observation[self.column]
        scaled = xp.where(xp.isnan(values), 0, (values - self.centre) * self.scale)
        within = (values >= self.least) & (values <= self.greatest)
        return xp.where(xp.isnan(self.least), scaled, within).astype(xp.float32)


class OneHot(NamedTuple):
    """Features of MiniGrid's view: a flag for each kind of each cell, and perhaps each colour."""

    firsts: Any  # [1 or 2, cells] the index of each cell's first flag of kind, and of colour

    @property
    def size(self) -> int:
        return self.firsts.shape[1] * (KINDS + encoding.COLOURS * (len(self.firsts) - 1))

    def active(self, observation: Any, xp: ModuleType) -> Any:
        """Returns the indices of the features that are 1. In NumPy, it also takes a batch."""
        kind, colour, state = encoding.unpack(observation.astype(xp.int32))
        # A floor acts as an empty cell does, and a door's three states are three kinds.
        kind = xp.where(kind == encoding.FLOOR, encoding.EMPTY, kind)
        kind = kind + xp.where(
            kind > encoding.DOOR, 1, xp.where(kind == encoding.DOOR, state - 1, 0)
        )
        offsets = xp.stack([kind, colour][: len(self.firsts)], axis=-2)
        return (self.firsts + offsets).reshape(*observation.shape[:-1], -1).astype(xp.uint32)

    def dense(self, observation: Any, xp: ModuleType) -> Any:
        """Turns [cells] into [features]. In NumPy, both may have a batch as a first axis."""
        batch = observation.shape[:-1]
        indices = self.active(observation, xp).reshape(*batch, *self.firsts.shape).astype(xp.int32)
        offsets = indices - self.firsts
        hot = [
            offsets[..., channel, :, None] == xp.arange(count)[None]
            for channel, count in enumerate([KINDS, encoding.COLOURS][: len(self.firsts)])
        ]
        flags = xp.concatenate(
            [channel_flags.reshape(*batch, -1) for channel_flags in hot], axis=-1
        )
        return flags.astype(xp.float32)


KINDS = 11  # How many kinds of MiniGrid's cells `OneHot` tells apart.

Features = Scaled | OneHot


def feature_count(features: Features) -> int:
    return features.size if isinstance(features, OneHot) else len(features.column)


Shapes = Sequence[Sequence[int]]  # Each part of an observation. Its last axis joins the parts.


def shaped(features: Any, shapes: Shapes | None, xp: ModuleType) -> Any:
    """Gives [batch, features] the `shapes` that a user's network takes, if there are any."""
    if not shapes:
        return features
    parts = xp.split(features, np.cumsum(list(map(math.prod, shapes)))[:-1], axis=1)
    return xp.concatenate(
        [p.reshape(len(p), *s) for p, s in zip(parts, shapes, strict=True)], axis=-1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PastSteps:
    """Keeps the last steps in an agent's `memory`, which is [batch, size] and begins as zeros.

    The latest step comes first. Each holds the action, the features of the observation in which
    that action was taken, and a 1 that tells the step from a blank. Nothing in the memory is
    standardized, so it stays valid when the running statistics change.

    With no `steps`, `recall` and `with_actions` return what they are given.
    """

    steps: int = 0
    features: int = 0
    actions: int = 0  # The entries of a continuous action, or of a discrete one's one-hot code.
    choices: tuple[int, ...] = ()  # The size of each part of a discrete action.

    @classmethod
    def of(
        cls, steps: int, features: int, outputs: int, choices: Sequence[int], *, continuous: bool
    ) -> "PastSteps":
        """Makes the history for a network with `outputs` outputs, which any `choices` divide up."""
        parts = () if continuous else tuple(choices) or (outputs,)
        return cls(steps=steps, features=features, actions=outputs, choices=parts)

    @property
    def step_size(self) -> int:
        return self.actions + self.features + 1

    @property
    def size(self) -> int:
        return self.steps * self.step_size

    def recall(
        self, observations: Any, memory: Any, firsts: Any, xp: ModuleType
    ) -> tuple[Any, Any]:
        """Appends each observation's history to it, and adds the observation to the memory.

        Args:
          observations: [batch, ...] the features, and after them any mask of the actions.
          memory: [batch, size] the earlier steps.
          firsts: [batch] whether each observation begins an episode, which clears its history.
          xp: NumPy or `jax.numpy`.

        Returns:
          The longer observations, and the next memory. The memory's latest step lacks its action
          until `with_actions` adds that.
        """
        if not self.steps:
            return observations, memory
        past = xp.where(firsts[:, None], 0, memory)
        return xp.hstack([observations, past]), self.with_step(past, observations, xp)

    def with_step(self, memory: Any, observations: Any, xp: ModuleType) -> Any:
        """Drops the oldest step, and adds one with these observations and a blank action."""
        count = len(memory)
        latest = [
            xp.zeros((count, self.actions), np.float32),
            observations[:, : self.features],
            xp.ones((count, 1), np.float32),
        ]
        return xp.hstack([*latest, memory[:, : -self.step_size]])

    def with_actions(self, memory: Any, actions: Any, xp: ModuleType) -> Any:
        """Writes the actions into the latest step. Continuous ones must have been clipped."""
        if not self.steps:
            return memory
        if self.choices:
            parts = actions.reshape(len(actions), -1)
            actions = xp.hstack(
                [parts[:, i, None] == xp.arange(size)[None] for i, size in enumerate(self.choices)]
            )
        return xp.hstack([actions.astype(np.float32), memory[:, self.actions :]])

    def along(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Returns a whole episode's [steps, ...] observations as `recall` would give them."""
        if not self.steps:
            return observations
        count = len(observations)
        blank = np.zeros((count, self.step_size), np.float32)
        steps = self.with_actions(self.with_step(blank, observations, np), actions, np)
        padded = np.vstack([np.zeros((self.steps, self.step_size), np.float32), steps])
        earlier = (padded[self.steps - lag :][:count] for lag in range(1, self.steps + 1))
        return np.hstack([observations, *earlier])

    def inputs(
        self,
        past: Any,
        standardize: Callable[[Any], Any],
        action_scale: tuple[Any, Any] | None,
        xp: ModuleType,
    ) -> Any:
        """Returns a history as the network takes it. A blank step stays all 0.

        Args:
          past: [batch, size] the history.
          standardize: What is done to the present observation's [batch, features].
          action_scale: The centre and the unit of the network's outputs, if there are any.
          xp: NumPy or `jax.numpy`.
        """
        steps = past.reshape(-1, self.step_size)
        actions, features, is_filled = xp.split(steps, [self.actions, self.step_size - 1], axis=1)
        if action_scale:
            centre, unit = action_scale
            actions = (actions - centre[None]) / unit[None]
        scaled = xp.hstack([actions, standardize(features), is_filled])
        return (scaled * is_filled).reshape(past.shape)

    def feature_indices(self) -> np.ndarray:
        """Returns [steps, features]: where each past feature is among all of a network's inputs.

        The present features come before the history. Each step's flag follows its last feature.
        """
        firsts = self.features + self.actions + self.step_size * np.arange(self.steps)
        return firsts[:, None] + np.arange(self.features)
