"""What a network is given of an observation. It is computed alike in JAX and in NumPy."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxcur.envs.minigrid import encoding


class Scaled(NamedTuple):
    """Each feature is one variable scaled, or whether it is in a range. An absent one gives 0."""

    column: Any  # [features] of the observation
    centre: Any
    scale: Any
    least: Any  # Where this is not NaN, the feature is 1 from here to `greatest`.
    greatest: Any

    def dense(self, observation: Any, xp: ModuleType) -> Any:
        values = observation[..., self.column]
        scaled = xp.where(xp.isnan(values), 0, (values - self.centre) * self.scale)
        within = (values >= self.least) & (values <= self.greatest)
        return xp.where(xp.isnan(self.least), scaled, within).astype(xp.float32)


class OneHot(NamedTuple):
    """Each of MiniGrid's cells is one of a few kinds, and perhaps of a few colours."""

    firsts: Any  # [1 or 2, cells] the place of each cell's first kind, and first colour

    @property
    def size(self) -> int:
        return self.firsts.shape[1] * (KINDS + encoding.COLOURS * (len(self.firsts) - 1))

    def active(self, observation: Any, xp: ModuleType) -> Any:
        """Returns the places of the features that are 1."""
        kind, colour, state = encoding.unpack(observation.astype(xp.int32))
        # A floor acts as an empty cell does, and a door's three states are three kinds.
        kind = xp.where(kind == encoding.FLOOR, encoding.EMPTY, kind)
        kind = kind + xp.where(
            kind > encoding.DOOR, 1, xp.where(kind == encoding.DOOR, state - 1, 0)
        )
        offsets = xp.stack([kind, colour][: len(self.firsts)])
        return (self.firsts + offsets).ravel().astype(xp.uint32)

    def dense(self, observation: Any, xp: ModuleType) -> Any:
        channels = self.active(observation, xp).reshape(self.firsts.shape).astype(xp.int32)
        hot = [
            (row - first)[:, None] == xp.arange(count)[None]
            for row, first, count in zip(
                channels, self.firsts, [KINDS, encoding.COLOURS], strict=False
            )
        ]
        return xp.concatenate([each.ravel() for each in hot]).astype(xp.float32)


KINDS = 11

Features = Scaled | OneHot


def feature_count(features: Features) -> int:
    return features.size if isinstance(features, OneHot) else len(features.column)


Shapes = Sequence[Sequence[int]]  # Of the parts of an observation, which its last axis joins.


def shaped(features: Any, shapes: Shapes | None, xp: ModuleType) -> Any:
    """Takes [batch, features]."""
    if not shapes:
        return features
    parts = xp.split(features, np.cumsum(list(map(math.prod, shapes)))[:-1], axis=1)
    return xp.concatenate(
        [p.reshape(len(p), *s) for p, s in zip(parts, shapes, strict=True)], axis=-1
    )
