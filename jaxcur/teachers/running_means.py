"""Each task's recent mean of some quantity."""

import numpy as np

from jaxcur.storage.teacher import saved_as

_MOST_FORGOTTEN = 20  # A large batch forgets only as much as this many episodes would.


class RunningMeans:
    """Older episodes count less, by `decay` for each new one in the same task.

    Each task starts with `prior_weight` episodes of the value 0.
    """

    file_names = saved_as("weights means", decay="_decay")

    def __init__(self, tasks: int, decay: float, prior_weight: float = 1) -> None:
        self.weights, self.means = np.full(tasks, prior_weight, float), np.zeros(tasks)
        self._decay = decay

    def update(self, tasks: np.ndarray, values: np.ndarray) -> None:
        touched, inverse, counts = np.unique(tasks, return_inverse=True, return_counts=True)
        kept = self.weights[touched] * self._decay ** np.minimum(counts, _MOST_FORGOTTEN)
        self.weights[touched] = kept + counts
        totals = kept * self.means[touched] + np.bincount(inverse, values)
        self.means[touched] = totals / self.weights[touched]
