"""What an agent is trained for: the target tasks, and the returns to reach in them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jaxcur.tasks.axes import Scatter
from jaxcur.tasks.values import Axis


class Target:
    """The distribution of tasks that count. Agents are evaluated on it, and `none` trains on it.

    Args:
      axes: The family's axes.
      without_absent: The family's method of that name.

    Attributes:
      is_one_task: Whether it is the final task alone: all axes are ordered, and none a `Scatter`.
    """

    def __init__(
        self, axes: Sequence[Axis], without_absent: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self._axes = axes
        self._without_absent = without_absent
        self._ordered = [index for index, axis in enumerate(axes) if axis.is_ordered]
        self._ends = [len(axes[index]) - 1 for index in self._ordered]
        self.is_one_task = all(x.is_ordered and not isinstance(x, Scatter) for x in axes)

    def holds(self, places: np.ndarray) -> np.ndarray:
        """Returns whether each of [count, axes] places is in the target."""
        return (places[:, self._ordered] == self._ends).all(axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Returns the [count, axes] places of tasks that are drawn from the target."""
        drawn = np.array([axis.draw_target(count, rng) for axis in self._axes], float)
        return self._without_absent(drawn.T)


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

    def regret_bounds(self, return_bounds: tuple[float, float]) -> tuple[float, float]:
        """Returns the least and the greatest regret, from those of a return."""
        span = self.regret_target - self.regret_floor
        if not span > 0:  # It is NaN where the scale is unknown.
            return -np.inf, np.inf
        low, high = return_bounds
        return (low - self.regret_target) / span, (high - self.regret_target) / span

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
    """Returns whether each return is at least the threshold.

    Evaluations are float32 sums, so the threshold is lowered by their rounding error.
    """
    return np.greater_equal(evaluations, threshold - 1e-5 * np.abs(threshold))
