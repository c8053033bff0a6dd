"""The default: tasks that the agent is predicted to win about half the time, and the target.

It never lists a large family. Candidates come from the uniform distribution, tilted on each axis
towards the values that are won, just as far as it takes to reach an even chance. They are then drawn
by their learnability, p(1 - p), and less often where their episodes are long.
"""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.axes import Spread
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod
from jaxcur.teachers.success_model import SuccessModel
from jaxcur.teachers.uniform import target_weights

_TILTS = np.array([0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1, 1.3, 1.7, 2.2, 3, 4, 6])
_CANDIDATES, _CANDIDATES_FOR_AN_ITEM = 1024, 16
_STRAYS = 0.3  # On so many of its axes, on average, a candidate has any value.
_UNWEIGHTED = 0.1  # This share of the tasks are candidates as they come.
_LEAST_TARGET_SHARE = 0.02
_POWER = 2
_ITEM_POWER = 6
_AIM = 0.0
_REVISITED = 1024  # Of the items that were tried, so many stay candidates.
_REPEAT = 0.9  # What an item is worth after each use.


class Auto(TeachingMethod):
    final_share = 0.8  # The target's, at a score of 1. The rest keeps the agent from forgetting.
    length_power = 0.5  # At 1, the weights would be shares of the steps.
    seeks_spread, lists_tasks = True, False
    file_names = saved_as("model target_sums uses promising final_share length_power")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.model = model = SuccessModel(family)
        self.target_sums = np.array([1.0, 0])  # Its recent episodes and their scores.
        self.uses = np.zeros(model.offsets.shape[1] if model.items.size else 0, np.float32)
        self.promising = np.empty((0, len(family.shape)))
        self._is_tilted = family.is_ordered | family.is_range
        self._bins = model.bins[self._is_tilted]
        columns = np.arange(self._bins.max(initial=1))
        is_bin = columns < self._bins[:, None]
        self._cells = np.where(is_bin, model.firsts[self._is_tilted, None] + columns, 0)
        is_end = (columns == 0) | (columns == self._bins[:, None] - 1)
        widths = is_bin * np.where(family.is_kind(Spread)[self._is_tilted, None] & is_end, 0.5, 1)
        self._even = widths / widths.sum(axis=1, keepdims=True)
        self._is_small = family.size <= _CANDIDATES and not model.items.size
        self._is_small &= bool((self._bins == np.array(family.shape)[self._is_tilted]).all())

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        self.model.update(places, scores, steps)
        held = scores[self.family.target.holds(places)]
        self.target_sums = self.target_sums * 0.9 ** min(len(held), 20) + [len(held), held.sum()]
        if self.uses.size:
            self.uses[self.model.offset_index(places)] += 1
            tried = np.concatenate([places, self.promising])
            tried = tried[np.unique(self.model.offset_index(tried), return_index=True)[1]]
            self.promising = tried[np.argsort(-self._worth(tried)[1])[:_REVISITED]]

    def _worth(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances, learnability = self.model.predicted(places)
        if not self.uses.size:
            return chances, learnability**_POWER + 1e-300
        uses = self.uses[self.model.offset_index(places)]
        return chances, (learnability * _REPEAT ** (uses - uses.min())) ** _ITEM_POWER + 1e-300

    def _tilted(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns [tilts, axes, bins] probabilities, and the tilt for each task's other values."""
        weights = self.model.weights[self._cells]
        best = np.where(self._even > 0, weights, -np.inf).max(axis=1, keepdims=True)
        tilted = self._even * np.exp(_TILTS[:, None, None] * np.minimum(weights - best, 0))
        tilted /= tilted.sum(axis=2, keepdims=True)
        present = self.family.present(places)[:, self._is_tilted]
        means = present @ (tilted * weights).sum(axis=2).T
        means += self.model.logits(places, ~self._is_tilted)[:, None]
        strays = min(_STRAYS / max(present.sum(axis=1).max(), 1), 0.15)
        tilts = (means[:, :-1] < _AIM).sum(axis=1)
        return (1 - strays) * tilted + strays * self._even, tilts

    def _candidates(self, count: int, rng: np.random.Generator) -> np.ndarray:
        places = self.family.target.draw(count, rng)
        tilted, tilts = self._tilted(places)
        totals = tilted.cumsum(axis=2, dtype=np.float32)[..., :-1].transpose(2, 0, 1)
        drawn = rng.random((count, len(self._bins)), np.float32)
        bins = np.minimum((totals[:, tilts] <= drawn).sum(axis=0), self._bins - 1)
        tops = self.family.top[self._is_tilted]
        if (is_long := self._bins <= tops).any():  # A bin has several values.
            within = is_long * rng.uniform(-0.5, 0.5, bins.shape)
            bins = np.rint(((bins + within) * tops / np.maximum(self._bins - 1, 1)).clip(0, tops))
        # Some keep the target's values on the ordered axes.
        keeps = self.family.is_ordered & (np.arange(count) % 16 == 0)[:, None]
        places[:, self._is_tilted] = np.where(keeps[:, self._is_tilted], tops, bins)
        return self.family.without_absent(places)

    def _weighted(self, places: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Returns the probabilities of candidates, each of which stands for this `prior`."""
        chances, worth = self._worth(places)
        blend = (1 - _UNWEIGHTED) * _normalized(prior * worth) + _UNWEIGHTED * _normalized(prior)
        if not (held := self.family.target.holds(places)).all():
            score = self.target_sums[1] / self.target_sums[0]
            # While any part of the target is still hard, that part needs easier tasks.
            score *= np.quantile(chances[held], 0.1) / max(chances[held].mean(), 1e-12)
            share = max(self.final_share * min(score, 1), _LEAST_TARGET_SHARE)
            blend *= 1 - share
            blend[held] += share * _normalized(np.sqrt(worth[held]))
        lengths = self.model.offsets[2, self.model.offset_index(places)]
        if not np.isnan(lengths).all():  # A task that has not been tried counts as the longest.
            blend *= np.exp(-self.length_power * np.nan_to_num(lengths, nan=np.nanmax(lengths)))
        return _normalized(blend)

    def weights(self) -> np.ndarray | None:
        if not self._is_small:
            return None
        grid, exists = self.family.grid, self.family.exists
        tilted, tilts = self._tilted(places := grid[exists])
        ratios = (tilted / np.maximum(self._even, 1e-300))[
            tilts[:, None], np.arange(len(self._bins)), places[:, self._is_tilted]
        ]
        ratios[~self.family.present(places)[:, self._is_tilted]] = 1
        weights = target_weights(self.family, any_order=True)
        weights[exists] = self._weighted(places, weights[exists] * ratios.prod(axis=1))
        return weights

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self._is_small:
            return super().propose(count, rng)
        size = max(_CANDIDATES, _CANDIDATES_FOR_AN_ITEM * count * bool(self.uses.size))
        places, prior = self._candidates(size, rng), np.ones(size)
        if self.family.is_ordered.any():
            prior[::16] = 1e-9  # The target has a share of its own.
        if not self.uses.size:
            rows = rng.permutation(
                np.repeat(np.arange(size), rng.multinomial(count, self._weighted(places, prior)))
            )
            return places.astype(np.int32)[rows]
        places, prior = (
            np.concatenate([self.promising, places]),
            np.r_[np.ones(len(self.promising)), prior],
        )
        # Without replacement, by exponential races.
        times = rng.exponential(size=len(places)) / np.maximum(
            self._weighted(places, prior), 1e-300
        )
        return places[rng.permutation(times.argsort()[:count])].astype(np.int32)


def _normalized(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()
