"""Prefers the tasks whose score is changing the most, up or down (Matiisen and others, 2017).

A task's slope is measured as the gap between a fast and a slow running mean of its scores.
"""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod
from jaxcur.teachers.running_means import RunningMeans


class LearningProgress(TeachingMethod):
    exploration = 0.2  # The share of tasks that are drawn uniformly.
    file_names = saved_as("fast slow exploration")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.fast = RunningMeans(len(family.grid), decay=0.9)
        self.slow = RunningMeans(len(family.grid), decay=0.98)

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        for means in (self.fast, self.slow):
            means.update(self.family.index(places), scores)

    def slopes(self) -> np.ndarray:
        return abs(self.fast.means - self.slow.means)

    def weights(self) -> np.ndarray:
        slopes = self.slopes() + 1e-9
        return (1 - self.exploration) * slopes / slopes.sum() + self.exploration / len(slopes)
