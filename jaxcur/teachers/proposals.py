"""Turns what a method proposes into places of tasks that exist, with no item twice."""

import numpy as np

from jaxcur.teachers.method import TeachingMethod, checked_weights

_REDRAWS = 20
_DRAWS = 4096  # From which a method without `weights` gets its probabilities.


def drawn_places(method: TeachingMethod, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws again where it has to, and at last takes the nearest task, or an unused item."""
    family, places = method.family, _of_the_method(method, count, rng)
    if not (family.left_out or family.is_item.any()):
        return places
    items = np.flatnonzero(family.is_item).tolist()

    def absent() -> np.ndarray:
        return ~family.exists[family.index(places)] if family.left_out else np.zeros(count, bool)

    def repeated(axis: int, present: np.ndarray) -> np.ndarray:
        """With more tasks than items, some have to be."""
        rows = present[:, axis].copy()
        if rows.sum() > family.shape[axis]:
            return np.zeros(count, bool)
        rows[np.flatnonzero(rows)[np.unique(places[rows, axis], return_index=True)[1]]] = False
        return rows

    for _ in range(_REDRAWS):
        present = family.present(places)
        wrong = np.any([absent(), *(repeated(axis, present) for axis in items)], axis=0)
        if not wrong.any():
            return places
        places = places.astype(float)
        places[wrong] = _of_the_method(method, int(wrong.sum()), rng)
    present = family.present(places)
    for axis in items:
        rows, used = repeated(axis, present), places[present[:, axis], axis]
        others = rng.choice(family.shape[axis], min(family.shape[axis], 2 * count), replace=False)
        places[rows, axis] = others[~np.isin(others, used)][: rows.sum()]
    for row in np.flatnonzero(absent()):
        others = family.grid[family.exists]
        places[row] = others[abs(others - places[row]).sum(axis=1).argmin()]
    return places


def _of_the_method(method: TeachingMethod, count: int, rng: np.random.Generator) -> np.ndarray:
    family, places = method.family, _checked(method, count, rng)
    if places.dtype.kind != "f":
        places = family.jittered(places, rng)
    else:
        places = _rounded(places, ~family.is_range, rng)
    return family.without_absent(places)


def probabilities(method: TeachingMethod, rng: np.random.Generator) -> np.ndarray:
    """Returns the probability of each row of the family's grid."""
    family, weights = method.family, method.weights()
    if weights is None:
        places = _checked(method, _DRAWS, rng)
        drawn = family.index(family.without_absent(_rounded(places, ~family.is_spread, rng)))
        weights = np.bincount(drawn, minlength=family.size)
    weights = checked_weights(weights, family)
    return weights / weights.sum()


def _rounded(places: np.ndarray, axes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rounds where the mask `axes` is true, upwards with the probability of the fraction."""
    draws, rounded = rng.random(places.shape)[:, axes], places.copy(order="K")
    whole = np.floor(places[:, axes])
    rounded[:, axes] = whole + (draws < places[:, axes] - whole)
    return rounded


def _checked(method: TeachingMethod, count: int, rng: np.random.Generator) -> np.ndarray:
    places, top = np.asarray(method.propose(count, rng)), method.family.top
    is_shaped = places.shape == (count, len(top))
    if not (is_shaped and places.min() >= 0 and (places.max(axis=0) <= top).all()):
        raise ValueError(f"a teacher should propose [{count}, axes] places, from 0 to {top}")
    return places
