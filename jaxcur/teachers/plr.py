"""Prioritized level replay (Jiang and others, 2021): replays the tasks with large value errors."""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import LEVEL_AXES, TeachingMethod


class Plr(TeachingMethod):
    """Draws unseen tasks, or replays tasks by the rank of their value error and by staleness.

    Its `update` gets value errors in place of scores.
    """

    needs_value_errors = True
    temperature = 0.1
    staleness: float | None = None  # By default 0.1, or 0.3 on MiniGrid's levels.
    # The probability of replaying a task. By default, the share of tasks seen so far.
    replay: float | None = None
    file_names = saved_as("errors episodes last_seen temperature staleness replay")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        if self.staleness is None:
            self.staleness = 0.3 if tuple(family.axes) == LEVEL_AXES else 0.1
        self.errors = np.zeros(len(family.grid))
        self.episodes = 0
        self.last_seen = np.zeros(len(family.grid), np.int64)  # As a count of episodes, from 1.

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        tasks, from_end = np.unique(self.family.index(places)[::-1], return_index=True)
        self.episodes += len(places)
        self.errors[tasks], self.last_seen[tasks] = scores[::-1][from_end], self.episodes - from_end

    def weights(self) -> np.ndarray:
        seen = np.flatnonzero(self.last_seen)
        unseen = (self.last_seen == 0) & self.family.exists
        if not seen.size:
            return unseen.astype(float)
        seen = seen[np.argsort(-self.errors[seen], kind="stable")]
        by_rank = np.arange(1.0, len(seen) + 1) ** (-1 / self.temperature)
        ages = self.episodes + 1 - self.last_seen[seen]
        stale = self.staleness or 0
        replay = len(seen) / (len(seen) + unseen.sum()) if self.replay is None else self.replay
        weights = (1 - replay) * unseen / max(1, unseen.sum())
        weights[seen] = replay * ((1 - stale) * by_rank / by_rank.sum() + stale * ages / ages.sum())
        return weights
