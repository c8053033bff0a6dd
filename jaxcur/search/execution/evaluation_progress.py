"""A bandit that picks the task with the greatest absolute learning progress.

It is the "Simple" teacher of Matiisen, Oliver, Cohen and Schulman, arXiv 1707.00183: every task is
evaluated in each phase, and its change in score is the reward of its arm.
"""

import numpy as np

_SMOOTHING = 0.3  # There are only some twenty phases, so the memory is short.
_EXPLORATION = 0.1


class EvaluationProgress:
    """One bandit for each agent."""

    def __init__(self, agents: int, tasks: int) -> None:
        self._scores = np.full((agents, tasks), np.nan)
        self._progress = np.zeros((agents, tasks))

    def update(self, agents: np.ndarray, scores: np.ndarray) -> None:
        """Takes new [agents, tasks] scores for the agents at these indices."""
        change = np.nan_to_num(scores - self._scores[agents])
        self._progress[agents] += _SMOOTHING * (change - self._progress[agents])
        self._scores[agents] = scores

    def task_probs(self) -> np.ndarray:
        size = abs(self._progress)
        best = size == size.max(axis=1, keepdims=True)
        greedy = best / best.sum(axis=1, keepdims=True)
        return (1 - _EXPLORATION) * greedy + _EXPLORATION / size.shape[1]
