"""Prefers the tasks that are won about half the time (Rutherford and others, 2024).

The weight is p(1 - p) for a task's recent mean score p. The original measures p in separate
rollouts. This takes it from the training episodes, so it spends no steps of its own. An untried
task counts as won half the time.
"""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import RunningMeans, TeachingMethod


class Learnability(TeachingMethod):
    """Weighs each task by p(1 - p), where p is the task's recent mean score."""

    floor = 0.01  # Keeps trying the tasks that are always won or always lost.
    seeks_spread = True
    file_names = saved_as("scores floor")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.scores = RunningMeans(len(family.grid), decay=0.9)

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        self.scores.update(self.family.index(places), scores)

    def weights(self) -> np.ndarray:
        means = self.scores.means
        is_untried = self.scores.weights == 1
        return np.where(is_untried, 0.25, means * (1 - means)) + self.floor
