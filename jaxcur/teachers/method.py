"""What a teaching method has to provide."""

import numpy as np

from jaxcur.tasks.family import Family

LEVEL = "level"  # The axis that `jaxcur train` adds on MiniGrid.


class TeachingMethod:
    """Chooses tasks from their scores. A subclass gives `update`, and `weights` or `propose`.

    A place is a task's position on each axis of the family, from 0 at the easiest value. Keep all
    state in attributes that are arrays or numbers: those are what a saved teacher holds.
    """

    needs_value_errors = False  # If so, `update` gets them in place of the scores.
    # If so, a group of rollouts counts as the success rate that has the same variance.
    seeks_spread = False
    lists_tasks = True  # Whether its work on each batch grows with the family.

    def __init__(self, family: Family) -> None:
        self.family = family

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        """Takes [episodes, axes] places, scores from 0 to 1, and lengths, or 1 if unknown."""

    def weights(self) -> np.ndarray | None:
        """Returns the weight with which to draw each row of `family.grid`."""
        return None

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Returns [count, axes] places. Between two listed values, either is drawn."""
        weights = self.weights()
        if weights is None:
            raise NotImplementedError(f"{type(self).__name__} needs `weights` or `propose`")
        totals = np.cumsum(checked_weights(weights, self.family))
        return self.family.grid[totals.searchsorted(rng.random(count) * totals[-1], "right")]


def checked_weights(given: np.ndarray, family: Family) -> np.ndarray:
    weights = np.asarray(given, float)
    if weights.shape != (family.size,) or not (np.isfinite(weights.sum()) and weights.min() >= 0):
        raise ValueError(f"a teacher's weights should be {family.size} numbers, 0 or more")
    weights = weights * family.exists if family.left_out or family.is_nested else weights
    return weights if weights.any() else family.exists.astype(float)
