"""The default: an even blend of learnability, learning progress and ADR, and the final task.

None of the three knows which task matters. So the final one also gets a share of the episodes,
which grows with its score. They also choose episodes, though it is steps that are spent, so a task
with long episodes is drawn less often.
"""

import numpy as np

from jaxcur import limits
from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.adr import Adr
from jaxcur.teachers.learnability import Learnability
from jaxcur.teachers.method import TeachingMethod
from jaxcur.teachers.progress import LearningProgress
from jaxcur.teachers.running_means import RunningMeans


class Auto(TeachingMethod):
    final_share = 0.8  # At a score of 1. The rest keeps the agent from forgetting.
    length_power = 0.5  # At 1, the weights would be shares of the steps.
    file_names = saved_as("adr learnability progress lengths final_share length_power")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.adr = Adr(family)
        self.learnability, self.progress = Learnability(family), LearningProgress(family)
        self.lengths = RunningMeans(len(family.grid), decay=0.9, prior_weight=0)

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        for part in (self.adr, self.learnability, self.progress):
            part.update(places, scores, steps)
        self.lengths.update(self.family.index(places), np.maximum(steps, 1))

    def weights(self) -> np.ndarray:
        parts = [part.weights() for part in (self.adr, self.learnability, self.progress)]
        target = self.family.target.rows
        share = self.final_share * self.learnability.scores.means[target].mean()
        blend = (1 - share) * np.mean([weights / weights.sum() for weights in parts], axis=0)
        blend[target] += share / len(target)
        known = self.lengths.means  # A task that has not been tried counts as the longest.
        return blend / np.where(known > 0, known, max(known.max(), 1)) ** self.length_power


def auto_method(family: Family) -> TeachingMethod:
    """A family that is too large to list is left to ADR alone."""
    return Auto(family) if family.size <= limits.LISTED_FAMILY else Adr(family)
