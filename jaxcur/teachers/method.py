"""What a teaching method has to provide."""

import numpy as np

from jaxcur.tasks.family import Family

LEVEL = "level"  # The axis that `jaxcur train` adds on MiniGrid.
_DRAWS = 4096  # From which a method without `weights` gets its probabilities.


class TeachingMethod:
    """Chooses tasks from their scores. A subclass gives `update`, and `weights` or `propose`.

    A place is a task's position on each axis of the family, from 0 at the easiest value. Keep all
    state in attributes that are arrays or numbers: those are what a saved teacher holds.
    """

    needs_value_errors = False  # If so, `update` gets them in place of the scores.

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
        totals = np.cumsum(_checked(weights, self.family))
        return self.family.grid[totals.searchsorted(rng.random(count) * totals[-1], "right")]


def probabilities(method: TeachingMethod, rng: np.random.Generator) -> np.ndarray:
    """Returns the probability of each row of the family's grid."""
    family, weights = method.family, method.weights()
    if weights is None:
        drawn = family.index(
            rounded(checked_places(method.propose(_DRAWS, rng), _DRAWS, family), rng)
        )
        weights = np.bincount(drawn, minlength=len(family.grid))
    weights = _checked(weights, family)
    return weights / weights.sum()


def rounded(places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rounds each up with the probability of its fraction."""
    whole = np.floor(places)
    return whole + (rng.random(places.shape) < places - whole)


def _checked(given: np.ndarray, family: Family) -> np.ndarray:
    weights = np.asarray(given, float)
    if weights.shape != (family.size,) or not (np.isfinite(weights.sum()) and weights.min() >= 0):
        raise ValueError(f"a teacher's weights should be {family.size} numbers, 0 or more")
    weights = weights * family.exists if family.left_out else weights
    return weights if weights.any() else family.exists.astype(float)


def checked_places(given: np.ndarray, count: int, family: Family) -> np.ndarray:
    places = np.asarray(given)
    if (
        places.shape != (count, len(family.shape))
        or not ((places >= 0) & (places <= family.top)).all()
    ):
        raise ValueError(f"a teacher should propose [{count}, axes] places, from 0 to {family.top}")
    return places
