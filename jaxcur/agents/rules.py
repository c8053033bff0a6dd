"""Sarsa(λ)'s settings, and the constants that are compiled into its loop."""

import dataclasses
import math
from typing import Annotated

import numpy as np
from pydantic import Field

from jaxcur import limits
from jaxcur.agents.learner import Evaluation
from jaxcur.validation import Count, Fraction, Number, Schema

# Raise this with any change to the domains or the learner that can alter a result: it is part of
# every key in a store.
VERSION = 1


class SarsaSettings(Schema):
    alpha: Annotated[Number, Field(gt=0, le=10)] = 0.1
    gamma: Fraction = 0.999
    lambda_: Annotated[Fraction, Field(alias="lambda")] = 0.9
    epsilon: Fraction = 0.1
    tilings: Annotated[Count, Field(le=limits.TILINGS)] | None = None
    max_tiles: Annotated[Count, Field(le=2**22)] = 2**15


def epsilon_schedule(epsilon: float, episodes: int) -> np.ndarray:
    """ε falls linearly to 0 over the last quarter of the episodes."""
    return epsilon * np.minimum(1, (episodes - 1 - np.arange(episodes)) / (episodes / 4))


@dataclasses.dataclass(frozen=True)
class Rules:
    actions: int
    gamma: float
    decay: float  # γλ
    max_steps: int
    evaluation: Evaluation | None
    lockstep: bool  # Whether agents run side by side under `vmap`.

    @property
    def fold_period(self) -> int:
        """The steps between folds. Lazy traces divide by decay^t, which costs float32 precision."""
        return self._steps_above(1 / 256)

    @property
    def folds_midway(self) -> bool:
        return self.fold_period < self.max_steps

    @property
    def trace_horizon(self) -> int:
        """The age past which a step's trace is below float32's resolution."""
        return self._steps_above(2.0**-24)

    def _steps_above(self, level: float) -> int:
        if self.decay in (0, 1):
            return self.max_steps if self.decay else 1
        return min(self.max_steps, 1 + math.floor(math.log(level) / math.log(self.decay)))
