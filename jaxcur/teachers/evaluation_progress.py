"""A bandit that picks the task with the greatest absolute learning progress.

It is the "Simple" teacher of Matiisen, Oliver, Cohen and Schulman, arXiv 1707.00183: every task is
evaluated in each phase, and its change in score is the reward of its arm.
"""

import numpy as np

_SMOOTHING = 0.3  # There are only some twenty phases, so the memory is short.
_EXPLORATION = 0.1


class Teacher:
    def __init__(self, lanes: int, tasks: int) -> None:
        self._scores = np.full((lanes, tasks), np.nan)
        self._progress = np.zeros((lanes, tasks))

    def chances_after(self, lanes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Takes new [lanes, tasks] scores, and returns every lane's chance of each task."""
        change = np.nan_to_num(scores - self._scores[lanes])
        self._progress[lanes] += _SMOOTHING * (change - self._progress[lanes])
        self._scores[lanes] = scores
        size = abs(self._progress)
        best = size == size.max(axis=1, keepdims=True)
        greedy = best / best.sum(axis=1, keepdims=True)
        return (1 - _EXPLORATION) * greedy + _EXPLORATION / size.shape[1]
