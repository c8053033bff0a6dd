"""The default: tasks that the agent is predicted to win about half the time, and the target.

`SuccessModel` predicts, and `Tilting` finds candidates. Those are drawn by their learnability,
p(1 - p), and less often where their episodes are long. The target gets a share of its own, which
grows with its score. In a small family all tasks are candidates, with the probabilities that they
would be drawn with.
"""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod
from jaxcur.teachers.success_model import SuccessModel
from jaxcur.teachers.tilting import Tilting

_CANDIDATES, _CANDIDATES_FOR_AN_ITEM, _IN_TARGET_EVERY = 1024, 16, 16
_MOST_CANDIDATES = 2**18
_UNWEIGHTED = 0.1  # This share of the tasks are candidates as they come.
_LEAST_TARGET_SHARE = 0.02
# Of the learnability. No item comes twice in a call, so there a sharp choice keeps its variety.
_POWER, _ITEM_POWER = 2, 6
_PROMISING = 1024  # Of the items that were tried, so many stay candidates.
_REPEAT = 0.9  # What an item is still worth after each use.


class Auto(TeachingMethod):
    final_share = 0.8  # The target's, at a score of 1. The rest keeps the agent from forgetting.
    length_power = 0.75  # At 1, the weights would be shares of the steps.
    seeks_spread, lists_tasks = True, False
    file_names = saved_as("model target_sums uses promising final_share length_power")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.model = SuccessModel(family)
        self._tilting, self._has_items = Tilting(self.model), bool(self.model.items.size)
        self.target_sums = np.array([1.0, 0])  # Its recent episodes, and their scores.
        self.uses = np.zeros(self.model.offsets.shape[1] * self._has_items, np.float32)
        self.promising = np.empty((0, len(family.shape)), np.int32)
        is_small = family.combinations <= _CANDIDATES and not self._has_items
        self._lists_all = is_small and self._tilting.has_bin_for_each_value

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        self.model.update(places, scores, steps)
        held = scores[self.family.target.holds(places)]
        self.target_sums = self.target_sums * 0.9 ** min(len(held), 20) + [len(held), held.sum()]
        if self._has_items:
            self.uses[self.model.offset_index(places)] += 1
            tried = np.concatenate([np.rint(places).astype(np.int32), self.promising])
            tried = tried[np.unique(self.model.offset_index(tried), return_index=True)[1]]
            self.promising = tried[np.argsort(-self._worth(tried)[1], kind="stable")[:_PROMISING]]

    def _worth(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each task's chance first."""
        chances, learnability = self.model.predicted(places)
        if not self._has_items:
            return chances, learnability**_POWER + 1e-300
        uses = self.uses[index := self.model.offset_index(places)].astype(float)
        repeats = np.where(index < len(self.uses) - 1, uses - uses.min(), 0)
        return chances, (learnability * _REPEAT**repeats) ** _ITEM_POWER + 1e-300

    def _probabilities(self, places: np.ndarray, tilted: np.ndarray) -> np.ndarray:
        """Takes candidates, and the weights that they have in the tilted distribution."""
        chances, worth = self._worth(places)
        blend = (1 - _UNWEIGHTED) * _normalized(tilted * worth) + _UNWEIGHTED * _normalized(tilted)
        if not (held := self.family.target.holds(places)).all():
            score = self.target_sums[1] / self.target_sums[0]
            if not self.family.target.is_one_task:  # A part that is still hard needs easier tasks.
                score *= min(np.quantile(chances[held], 0.1) / max(chances[held].mean(), 1e-12), 1)
            share = max(self.final_share * score, _LEAST_TARGET_SHARE)
            blend *= 1 - share
            blend[held] += share * _normalized(np.sqrt(worth[held]))
        lengths = self.model.offsets[2, self.model.offset_index(places)]
        if not np.isnan(lengths).all():  # A task that has not been tried counts as the longest.
            blend *= np.exp(-self.length_power * np.nan_to_num(lengths, nan=np.nanmax(lengths)))
        return _normalized(blend)

    def weights(self) -> np.ndarray | None:
        if not self._lists_all:
            return None
        weights, exists = self._tilting.weights(), self.family.exists
        weights[exists] = self._probabilities(self.family.grid[exists], weights[exists])
        return weights

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self._lists_all:
            return super().propose(count, rng)
        family, size = self.family, _CANDIDATES
        if self._has_items:
            size = max(size, count, min(_CANDIDATES_FOR_AN_ITEM * count, _MOST_CANDIDATES))
        places, tilted = self._tilting.draw(size, rng), np.ones(size + len(self.promising))
        if family.is_ordered.any():  # These are for the target's own share.
            places[::_IN_TARGET_EVERY, family.is_ordered] = family.top[family.is_ordered]
            tilted[:size:_IN_TARGET_EVERY] = 1e-9
        places = np.concatenate([family.without_absent(places), self.promising])
        probabilities = self._probabilities(places, tilted)
        if self._has_items:  # The first to arrive are a draw without replacement.
            times = rng.exponential(size=len(places)) / np.maximum(probabilities, 1e-300)
            rows = times.argsort()[:count]
        else:
            rows = np.repeat(np.arange(size), rng.multinomial(count, probabilities))
        return places.T.take(rng.permutation(rows), axis=1).T


def _normalized(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()
