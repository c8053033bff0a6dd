"""Prefers the tasks whose score is changing the most, up or down (Matiisen and others, 2017).

`LearningProgress` measures that change from training episodes, as the gap between a fast and a slow
running mean of a task's scores. `EvaluationProgress` measures it from evaluations of every task.
"""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import RunningMeans, TeachingMethod


class LearningProgress(TeachingMethod):
    """Weighs each task by how fast its training score is changing."""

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
        """Returns the gap between each task's fast and slow running mean."""
        return abs(self.fast.means - self.slow.means)

    def weights(self) -> np.ndarray:
        slopes = self.slopes() + 1e-9
        return (1 - self.exploration) * slopes / slopes.sum() + self.exploration / len(slopes)


class EvaluationProgress:
    """The "Simple" teacher of Matiisen and others, as a baseline of the searches.

    It is an ε-greedy bandit for each agent. Every task is evaluated in each phase, and the change
    in its score is the reward of its arm.
    """

    smoothing = 0.3  # There are only some twenty phases, so the memory is short.
    exploration = 0.1  # The share of tasks that are drawn uniformly.

    def __init__(self, agents: int, tasks: int) -> None:
        self._scores = np.full((agents, tasks), np.nan)
        self._progress = np.zeros((agents, tasks))

    def update(self, agents: np.ndarray, scores: np.ndarray) -> None:
        """Takes new [agents, tasks] scores for the agents at these indices."""
        change = np.nan_to_num(scores - self._scores[agents])
        self._progress[agents] += self.smoothing * (change - self._progress[agents])
        self._scores[agents] = scores

    def task_probs(self) -> np.ndarray:
        """Returns [agents, tasks] probabilities for the next phase."""
        size = abs(self._progress)
        best = size == size.max(axis=1, keepdims=True)
        greedy = best / best.sum(axis=1, keepdims=True)
        return (1 - self.exploration) * greedy + self.exploration / size.shape[1]
