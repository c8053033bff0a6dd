"""Draws tasks that are about as hard as the agent can bear, without listing a family.

It tilts the uniform distribution by exp(beta * logit). The model's logit is a sum, so the axes stay
independent. Choices and items are drawn as in the target, and each gets the beta that it needs.
"""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.teachers.success_model import SuccessModel
from jaxcur.teachers.uniform import target_weights

_BETAS = np.array([0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1, 1.3, 1.7, 2.2, 3, 4, 6])
_STRAYS = 0.3  # On so many of its axes, on average, a task has any value at all.
# In logits. All of a spread is in the target, so it is not narrowed for the last of a gain, which
# would be noise where all tasks score alike.
_LEAST_GAIN = 1.5
_MOST_STRAYS = 0.15  # On one axis.


class Tilting:
    file_names = saved_as()  # The model has all the state.

    def __init__(self, model: SuccessModel) -> None:
        self._model, self._family = model, model.family
        self._is_tilted = self._family.is_ordered | self._family.is_range
        self._bins, self._tops = model.bins[self._is_tilted], self._family.top[self._is_tilted]
        columns = np.arange(self._bins.max(initial=1))
        is_bin = columns < self._bins[:, None]
        self._cells = np.where(is_bin, model.firsts[self._is_tilted, None] + columns, 0)
        is_end = (columns == 0) | (columns == self._bins[:, None] - 1)
        is_half = is_end & self._family.is_spread[self._is_tilted, None]
        widths = is_bin * np.where(is_half, 0.5, 1)
        self._uniform = widths / widths.sum(axis=1, keepdims=True)
        self._has_spreads = self._family.is_spread.any()
        self.has_bin_for_each_value = bool((self._bins > self._tops).all())

    def _tilted(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns [betas, axes, bins] probabilities, and the least beta for an even chance."""
        weights = np.where(self._uniform > 0, self._model.weights[self._cells], -1e9)
        below_best = weights - weights.max(axis=1, keepdims=True)
        tilted = self._uniform * np.exp(_BETAS[:, None, None] * below_best)
        tilted /= tilted.sum(axis=2, keepdims=True)
        places = places[:1] if self._is_tilted.all() else places  # Then all have the same.
        present = self._family.present(places)[:, self._is_tilted]
        means = present @ (tilted * weights).sum(axis=2).T
        means += self._model.logits(places, ~self._is_tilted)[:, None]
        aim = np.minimum(means[:, -1:] - _LEAST_GAIN, 0) if self._has_spreads else 0
        strays = min(_STRAYS / max(present.sum(axis=1).max(), 1), _MOST_STRAYS)
        return (1 - strays) * tilted + strays * self._uniform, (means[:, :-1] < aim).sum(axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Returns whole positions, also on the axes that a task lacks."""
        places = np.zeros((count, len(self._is_tilted)), np.int32)
        for column, axis in enumerate(self._family.axes.values()):
            if not self._is_tilted[column]:
                places[:, column] = axis.draw_target(count, rng)
        tilted, betas = self._tilted(places)
        totals = tilted.cumsum(axis=2, dtype=np.float32)[..., :-1].transpose(2, 1, 0)
        drawn = rng.random((len(self._bins), count), np.float32)
        is_past = totals.take(betas, axis=2) <= drawn  # [bins, axes, count]
        bins = np.minimum(is_past.sum(axis=0, dtype=np.int8).T, self._bins - 1)
        if not self.has_bin_for_each_value:
            within = (self._bins <= self._tops) * rng.uniform(-0.5, 0.5, bins.shape)
            bins = np.rint((bins + within) * self._tops / np.maximum(self._bins - 1, 1))
        places[:, self._is_tilted] = np.maximum(np.minimum(bins, self._tops), 0)
        return places

    def weights(self) -> np.ndarray:
        """Returns the probability of each row of the grid, if each value has a bin."""
        grid = self._family.grid
        tilted, betas = self._tilted(grid)
        cells = betas[:, None], np.arange(len(self._bins)), grid[:, self._is_tilted]
        ratios = (tilted / np.maximum(self._uniform, 1e-300))[cells]
        ratios[~self._family.present(grid)[:, self._is_tilted]] = 1
        return target_weights(self._family, any_order=True) * ratios.prod(axis=1)
