"""The keys of `[agent]` for Sarsa(λ)."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from jaxcur import limits
from jaxcur.validation import Count, Fraction, Number, Schema


class SarsaSettings(Schema):
    kind: Literal["sarsa"] = "sarsa"
    alpha: Annotated[Number, Field(gt=0, le=10)] = 0.1
    gamma: Fraction = 0.999
    lambda_: Annotated[Fraction, Field(alias="lambda")] = 0.9
    epsilon: Fraction = 0.1
    tilings: Annotated[Count, Field(le=limits.TILINGS)] | None = None
    max_tiles: Annotated[Count, Field(le=2**22)] = 2**15


def epsilon_schedule(epsilon: float, episodes: int) -> np.ndarray:
    """ε falls linearly to 0 over the last quarter of the episodes."""
    return epsilon * np.minimum(1, (episodes - 1 - np.arange(episodes)) / (episodes / 4))


def before_epsilon_falls(episodes: int) -> int:
    """Returns the shortest task in which this many episodes have the full ε."""
    return -(-4 * episodes // 3)
