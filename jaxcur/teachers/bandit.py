"""A Beta bandit over tasks, as in MoPPS (Qu and others, 2025).

Each task has a Beta posterior over its success rate. Of a random pool of candidates, it proposes
those whose rate, drawn from that posterior, is nearest a half.
"""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod


class BetaBandit(TeachingMethod):
    """Proposes the candidates whose success rate, drawn from its posterior, is nearest a half."""

    decay = 0.5  # Of a task's earlier counts, whenever a batch has new ones.
    pool = 16  # The candidates for each task that is proposed.
    seeks_spread = True
    lists_tasks = False
    file_names = saved_as("counts decay pool")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        if family.shape[1:] or not family.is_item.all():
            family.check_listable("the bandit has an arm for each, so use fewer axes")
        self.counts = np.zeros((2, family.size), np.float32)  # Each task's wins and losses.
        has_gaps = family.left_out or family.is_nested
        self._arms = np.flatnonzero(family.exists if has_gaps else [])

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        arms, inverse = np.unique(self.family.index(places), return_inverse=True)
        new = [np.bincount(inverse, scores), np.bincount(inverse, 1 - scores)]
        self.counts[:, arms] = self.decay * self.counts[:, arms] + new

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        size = len(self._arms) or self.family.size
        arms = rng.choice(size, self.pool * count, replace=self.pool * count > size)
        arms = np.take(self._arms, arms) if len(self._arms) else arms
        wins, losses = self.counts[:, arms]
        nearest = np.argsort(abs(rng.beta(1 + wins, 1 + losses) - 0.5))[:count]
        chosen = arms[rng.permutation(nearest)]
        if self.family.is_nested:
            return self.family.grid[chosen]
        return np.transpose(np.unravel_index(chosen, self.family.shape))
