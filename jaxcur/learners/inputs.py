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
        """From [variables] to [features]. In NumPy, both may have a batch as a first axis."""
        # Indexing a batch would lay it out by columns, which later products round differently.
        is_batch = observation.ndim > 1
        values = observation.take(self.column, axis=1) if is_batch else observation[self.column]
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
        """Returns the places of the features that are 1. In NumPy, it also takes a batch."""
        kind, colour, state = encoding.unpack(observation.astype(xp.int32))
        # A floor acts as an empty cell does, and a door's three states are three kinds.
        kind = xp.where(kind == encoding.FLOOR, encoding.EMPTY, kind)
        kind = kind + xp.where(
            kind > encoding.DOOR, 1, xp.where(kind == encoding.DOOR, state - 1, 0)
        )
        offsets = xp.stack([kind, colour][: len(self.firsts)], axis=-2)
        return (self.firsts + offsets).reshape(*observation.shape[:-1], -1).astype(xp.uint32)

    def dense(self, observation: Any, xp: ModuleType) -> Any:
        """From [cells] to [features]. In NumPy, both may have a batch as a first axis."""
        batch = observation.shape[:-1]
        places = self.active(observation, xp).reshape(*batch, *self.firsts.shape).astype(xp.int32)
        offsets = places - self.firsts
        hot = [
            offsets[..., channel, :, None] == xp.arange(count)[None]
            for channel, count in enumerate([KINDS, encoding.COLOURS][: len(self.firsts)])
        ]
        flags = xp.concatenate([each.reshape(*batch, -1) for each in hot], axis=-1)
        return flags.astype(xp.float32)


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
