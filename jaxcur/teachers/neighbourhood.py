"""What the latest episodes say about the tasks near them.

`SuccessModel` is a sum over the axes, on a coarse grid. So it cannot say that a goal is inside a
wall, which depends on both of its coordinates, or that the last percent of a range is the hard
part. Kernel regression on the latest episodes corrects it wherever there are some.

Distances are between *points*, which go from 0 to 1 on every axis. On a `Range` that scale is half
linear and half logarithmic in the distance from the final value, so it is ever finer towards it.
"""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.teachers.success_model import SuccessModel

_EPISODES = 1024  # That are remembered.
_BANDWIDTH = 0.06
_MODEL_EPISODES = 1.0  # The model's prediction counts as so many episodes in the very same task.
_KERNEL_AXES = 4  # On more axes than these, hardly any two episodes would be neighbours.
_MOST_AXES = 6  # Of a family without a `Range`. With more, the gain is not worth the time.
_STEP, _DRIFT = 0.08, 0.04  # A new task's deviation from a won one, and its mean move to the end.
_FINEST = 1 / 256  # Nearer to the end of a range than this share of it, the scale is linear again.

# The scale of a range, as a table from the share of the way that is left, to a point's own.
_LEFT = np.append(0, np.geomspace(_FINEST / 16, 1, 128))
_LEFT_ON_SCALE = (_LEFT + np.log1p(_LEFT / _FINEST) / np.log1p(1 / _FINEST)) / 2


def adds_to(model: SuccessModel) -> bool:
    """Whether a neighbourhood can see what the model of this family cannot."""
    family = model.family
    if family.is_nested or family.is_item.any():
        return False
    if (family.is_range & family.is_ordered).any():
        return True
    is_coarse = bool(family.is_spread.any()) or not model.has_offsets
    return is_coarse and len(family.shape) <= _MOST_AXES


class Neighbourhood:
    """The latest episodes of a family without items or nested axes.

    Attributes:
      points: [episodes, axes]
      scores, steps: [episodes]
    """

    file_names = saved_as("points scores steps")

    def __init__(self, model: SuccessModel) -> None:
        self._model, self._family = model, model.family
        self._is_stretched = self._family.is_range & self._family.is_ordered
        self._stretched = np.flatnonzero(self._is_stretched).tolist()
        self._is_choice = self._family.is_choice
        self._tops = np.maximum(self._family.top, 1)
        self._nearly_there = self.points_of(self._tops[None] - 0.5)[0]
        self.points = np.empty((0, len(self._tops)), np.float32)
        self.scores, self.steps = np.empty((2, 0), np.float32)

    def points_of(self, places: np.ndarray) -> np.ndarray:
        return self._rescaled(places / self._tops, _LEFT, _LEFT_ON_SCALE)

    def _places_of(self, points: np.ndarray) -> np.ndarray:
        places = self._rescaled(points.copy(), _LEFT_ON_SCALE, _LEFT) * self._family.top
        return np.where(self._family.is_range, places, np.rint(places))

    def _rescaled(self, shares: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Changes the ranges of [count, axes] `shares` in place, and returns it."""
        for axis in self._stretched:
            shares[:, axis] = 1 - np.interp(1 - shares[:, axis], old, new)
        return shares

    def add(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        sample = slice(None, None, -(-len(places) // _EPISODES))  # A batch may be sorted by task.
        self.points = _latest(self.points, self.points_of(places[sample]))
        self.scores = _latest(self.scores, scores[sample])
        self.steps = _latest(self.steps, steps[sample])

    def cost_of_losing(self) -> float:
        """Returns the mean length of the lost episodes over that of the won ones, or 1."""
        wins, losses = self.scores, 1 - self.scores
        if not ((wins @ self.steps) > 0 and losses.any()):
            return 1.0
        lost, won = ((self.steps * weights).sum() / weights.sum() for weights in (losses, wins))
        return float(lost / won)

    def between_grid_points(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Moves [count, axes] whole positions on intervals to the numbers that they stand for.

        At the end of a range, half of them stay, and the others take the last half step.
        """
        points = self.points_of(self._family.jittered(positions, rng))
        moves = self._is_stretched & (positions == self._tops) & (rng.random(points.shape) < 0.5)
        moved = self._nearly_there + (1 - self._nearly_there) * rng.random(points.shape)
        return self._places_of(np.where(moves, moved, points))

    def near_wins(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Returns `count` places near tasks that scored well, or none if no task has scored."""
        totals = self.scores.cumsum(dtype=float)
        if not totals.any():
            return np.empty((0, len(self._tops)))
        won = self.points[totals.searchsorted(rng.random(count) * totals[-1], "right")]
        steps = _DRIFT * self._family.is_ordered + _STEP * rng.standard_normal(won.shape)
        points = won + ~self._is_choice * steps
        mirrored = 1 - abs(1 - abs(points))  # Clipping would crowd a spread's ends.
        return self._places_of(np.where(self._family.is_spread, mirrored, points).clip(0, 1))

    def predicted(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each task's chance of a win, and the number of episodes that this rests on."""
        kernel = self._kernel(self.points_of(places).astype(np.float32), self._kernel_axes())
        wins, episodes = np.array([self.scores, np.ones_like(self.scores)]) @ kernel.T
        episodes = episodes + _MODEL_EPISODES
        chances = (wins + _MODEL_EPISODES * self._model.predicted(places)[0]) / episodes
        return chances.clip(0, 1), episodes

    def _kernel_axes(self) -> np.ndarray:
        """Returns the axes along which distances are measured, the most relevant first."""
        if len(self._tops) == 1:
            return np.arange(1)
        return np.argsort(-self._model.relevance(), kind="stable")[:_KERNEL_AXES]

    def _kernel(self, points: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """Returns [points, episodes] Gaussian weights. Other values of a choice get none."""
        smooth = axes[~self._is_choice[axes]]
        new, old = (each[:, smooth] / np.float32(_BANDWIDTH) for each in (points, self.points))
        exponents = np.dot(new, old.T)  # On a single axis, `@` takes nine times as long.
        exponents -= (new**2).sum(axis=1)[:, None] / 2
        exponents -= (old**2).sum(axis=1) / 2
        # Smaller weights would be subnormal numbers, which are very slow.
        kernel = np.exp(exponents.clip(-40, np.inf, out=exponents), out=exponents)
        for axis in axes[self._is_choice[axes]]:
            kernel *= points[:, axis, None] == self.points[:, axis]
        return kernel


def _latest(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.concatenate([old, new], dtype=np.float32)[-_EPISODES:]
