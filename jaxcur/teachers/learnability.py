"""Prefers the tasks that are won about half the time (Rutherford and others, 2024).

The weight is p(1 - p) for a task's recent mean score p. The original measures p in separate
rollouts. This takes it from the training episodes, so it spends no steps of its own.
"""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod
from jaxcur.teachers.running_means import RunningMeans


class Learnability(TeachingMethod):
    floor = 0.01  # Keeps trying the tasks that are always won or always lost.
    file_names = saved_as("scores floor")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.scores = RunningMeans(len(family.grid), decay=0.9)

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        self.scores.update(self.family.index(places), scores)

    def weights(self) -> np.ndarray:
        return self.scores.means * (1 - self.scores.means) + self.floor
