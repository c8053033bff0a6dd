"""What an agent is trained for: the target tasks, and the returns to reach in them."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np


class Target:
    """The tasks of a family that count: those that are evaluated, and that `none` trains on.

    Attributes:
      places: [tasks, axes] each of which counts alike.
    """

    def __init__(self, places: np.ndarray, shape: tuple[int, ...]) -> None:
        self.places, self._shape = places, shape

    @property
    def rows(self) -> np.ndarray:
        """Of the family's grid."""
        return np.ravel_multi_index(tuple(self.places.T), self._shape)

    def holds(self, places: np.ndarray) -> np.ndarray:
        """Returns whether each of [count, axes] places is in the target."""
        return (places[:, None] == self.places).all(axis=2).any(axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.places[rng.integers(len(self.places), size=count)]


@dataclasses.dataclass(frozen=True)
class Goals:
    """An experiment's metric settings with their defaults. NaN stands for one that is unknown."""

    jumpstart_episodes: int
    evaluate_every: int
    regret_target: float
    regret_floor: float
    threshold: float

    @functools.cached_property
    def label(self) -> str:
        """Marks a stored summary, which holds for these settings alone."""
        return repr(dataclasses.astuple(self))

    def missing(self) -> Mapping[str, str]:
        """Returns the setting that each metric lacks."""
        needs = [
            ("regret", "regret_floor"),
            ("regret", "regret_target"),
            ("regret_raw", "regret_target"),
            ("time_to_threshold", "threshold"),
            ("weak_time_to_threshold", "threshold"),
            ("success_rate", "threshold"),
            ("censored_time_to_threshold", "threshold"),
        ]
        return {metric: name for metric, name in needs if np.isnan(getattr(self, name))}


def reaches(evaluations: np.ndarray | float, threshold: np.ndarray | float) -> np.ndarray:
    """Evaluations are float32 sums, so the threshold is lowered by their rounding error."""
    return np.greater_equal(evaluations, threshold - 1e-5 * np.abs(threshold))
