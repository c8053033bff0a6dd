"""A noisy learning curve, and whether it is going anywhere."""

import math

import numpy as np

from jaxcur.storage.teacher import saved_as

_MOST_POINTS = 256


class Trend:
    """Values by an agent's steps. It compares the last third of the steps with the third before."""

    file_names = saved_as("points")

    def __init__(self) -> None:
        self.points = np.empty((0, 2))

    def add(self, steps: int, value: float) -> None:
        if not math.isfinite(value):
            return
        if len(self.points) == _MOST_POINTS:
            later = self.points[2:]  # `first` needs the untrained agent's value unchanged.
            self.points = np.vstack([self.points[:2], (later[0::2] + later[1::2]) / 2])
        self.points = np.vstack([self.points, [steps, value]])

    @property
    def steps(self) -> float:
        """The agent's steps when the latest value was added."""
        return float(self.points[-1, 0]) if len(self.points) else 0.0

    @property
    def first(self) -> float:
        return float(self.points[0, 1]) if len(self.points) else math.nan

    @property
    def recent(self) -> float:
        """The mean value over the last third of the steps."""
        return self.last_third()[0]

    def last_third(self) -> tuple[float, float]:
        return self.mean(2 / 3 * self.steps, self.steps)

    def mean(self, first: float, last: float) -> tuple[float, float]:
        """Returns the mean between these steps and its standard error, or NaN without values."""
        if not len(self.points):
            return math.nan, math.nan
        steps, values = self.points.T
        inside = steps[(steps > first) & (steps < last)]
        edges = np.concatenate([[first], inside, [last]])
        heights = np.interp(edges, steps, values)
        mean = np.trapezoid(heights, edges) / (last - first) if last > first else heights[0]
        # A second difference removes the slope, and has six times the variance of one value.
        bends = np.diff(values[steps >= min(first, last / 3)], 2)
        variance = np.mean(bends**2) / 6 if len(bends) else 0
        return float(mean), math.sqrt(variance / (len(inside) + 1))

    def _gain(self) -> tuple[float, float]:
        """Returns how much higher the last third is than the one before, and the standard error."""
        third = self.steps / 3
        return difference(self.mean(2 * third, 3 * third), self.mean(third, 2 * third))

    def is_rising(self) -> bool:
        gain, error = self._gain()
        return gain > error + 1e-6 * abs(self.recent)

    def is_on_course(self, goal: float, patience: float) -> bool:
        """Whether its recent pace would reach the goal in `patience` times its steps so far."""
        return self.recent + 3 * patience * max(self._gain()[0], 0) >= goal


def difference(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    """Returns `first` minus `second`. All three are a mean with its standard error."""
    return first[0] - second[0], math.hypot(first[1], second[1])
