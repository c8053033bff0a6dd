"""The default: tasks that the agent is predicted to win about half the time, and the target.

`SuccessModel` predicts, and `Tilting` finds candidates. Those are drawn by their learnability,
p(1 - p), and less often where their episodes are long. The target gets a share of its own, which
grows with its score. In a small family of lists all tasks are candidates, with the probabilities
that they would be drawn with.

Where the model is too coarse for a family, a `Neighbourhood` corrects its predictions, and adds
candidates near the tasks that were won.
"""

from typing import NamedTuple

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod
from jaxcur.teachers.neighbourhood import Neighbourhood, adds_to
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
# With a neighbourhood, each candidate takes time. So for a few tasks there are fewer.
_FEWEST_CANDIDATES, _CANDIDATES_FOR_A_TASK = 128, 8
_BOLDEST = 0.3  # The least power to which a chance is raised.
_PULL = 8.0  # The logarithm of how many times likelier a task is at the target than at the start.


class _Candidates(NamedTuple):
    """The tasks among which a batch is drawn."""

    places: np.ndarray  # [candidates, axes]
    tilted: np.ndarray  # [candidates] their weights in the tilted distribution
    drawn: int  # The first so many are new draws, and the others come from earlier episodes.


class Auto(TeachingMethod):
    final_share = 0.8  # The target's, at a score of 1. The rest keeps the agent from forgetting.
    length_power = 0.75  # At 1, the weights would be shares of the steps.
    seeks_spread, lists_tasks = True, False
    neighbourhood: Neighbourhood | None = None
    file_names = saved_as("model neighbourhood target_sums uses promising final_share length_power")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.model = SuccessModel(family)
        self._tilting, self._has_items = Tilting(self.model), bool(self.model.items.size)
        if adds_to(self.model):
            self.neighbourhood = Neighbourhood(self.model)
        self.target_sums = np.array([1.0, 0])  # Its recent episodes, and their scores.
        self.uses = np.zeros(self.model.offsets.shape[1] * self._has_items, np.float32)
        self.promising = np.empty((0, len(family.shape)), np.int32)
        is_small = family.combinations <= _CANDIDATES and not self._has_items
        self._lists_all = is_small and self._tilting.has_bin_for_each_value

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        self.model.update(places, scores, steps)
        if self.neighbourhood:
            self.neighbourhood.add(places, scores, steps)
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
            return chances, _sharpened(learnability, _POWER)
        uses = self.uses[index := self.model.offset_index(places)].astype(float)
        repeats = np.where(index < len(self.uses) - 1, uses - uses.min(), 0)
        return chances, _sharpened(learnability * _REPEAT**repeats, _ITEM_POWER)

    def _probabilities(self, places: np.ndarray, tilted: np.ndarray) -> np.ndarray:
        """Takes candidates, and the weights that they have in the tilted distribution."""
        chances, worth = self._worth(places)
        return self._blended(places, tilted, tilted * worth, chances, worth)

    def _blended(
        self,
        places: np.ndarray,
        tilted: np.ndarray,
        preferred: np.ndarray,
        chances: np.ndarray,
        worth: np.ndarray,
    ) -> np.ndarray:
        """Returns probabilities that mix `preferred`, `tilted` and the target's own share."""
        blend = (1 - _UNWEIGHTED) * _normalized(preferred) + _UNWEIGHTED * _normalized(tilted)
        if not (held := self.family.target.holds(places)).all():
            score = self.target_sums[1] / self.target_sums[0]
            if not self.family.target.is_one_task:  # A part that is still hard needs easier tasks.
                score *= min(np.quantile(chances[held], 0.1) / max(chances[held].mean(), 1e-12), 1)
            share = max(self.final_share * score, _LEAST_TARGET_SHARE)
            blend *= 1 - share
            blend[held] += share * _normalized(np.sqrt(worth[held]))
        lengths = self.model.offsets[2, self.model.offset_index(places)]
        if not (is_untried := np.isnan(lengths)).all():
            lengths[is_untried] = lengths[~is_untried].max()
            blend *= np.exp(-self.length_power * lengths)
        return _normalized(blend)

    def weights(self) -> np.ndarray | None:
        if not self._lists_all:
            return None
        weights, exists = self._tilting.weights(), self.family.exists
        weights[exists] = self._probabilities(self.family.grid[exists], weights[exists])
        return weights

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.neighbourhood:
            candidates = self._candidates_nearby(self.neighbourhood, count, rng)
            places = candidates.places
            probabilities = self._probabilities_nearby(self.neighbourhood, candidates)
        elif self._lists_all:
            return super().propose(count, rng)
        else:
            places, tilted, _ = self._candidates(count, rng)
            probabilities = self._probabilities(places, tilted)
        if self._has_items:  # The first to arrive are a draw without replacement.
            times = rng.exponential(size=len(places)) / np.maximum(probabilities, 1e-300)
            rows = times.argsort()[:count]
        else:
            rows = np.repeat(np.arange(len(places)), rng.multinomial(count, probabilities))
        return places.T.take(rng.permutation(rows), axis=1).T

    def _candidates(self, count: int, rng: np.random.Generator) -> _Candidates:
        """Returns places from which to draw `count` tasks."""
        size = _CANDIDATES
        if self._has_items:
            size = max(size, count, min(_CANDIDATES_FOR_AN_ITEM * count, _MOST_CANDIDATES))
        places = self._tilting.draw(size, rng)
        tilted = np.append(self._move_some_to_the_target(places), np.ones(len(self.promising)))
        places = np.concatenate([self.family.without_absent(places), self.promising])
        return _Candidates(places, tilted, drawn=size)

    def _candidates_nearby(
        self, neighbourhood: Neighbourhood, count: int, rng: np.random.Generator
    ) -> _Candidates:
        """Like `_candidates`, with half of them near tasks that were won."""
        size = min(max(_CANDIDATES_FOR_A_TASK * count, _FEWEST_CANDIDATES), _CANDIDATES)
        near_wins = neighbourhood.near_wins(size // 2, rng)
        drawn = self._tilting.draw(size - len(near_wins), rng)
        places = np.concatenate([neighbourhood.between_grid_points(drawn, rng), near_wins])
        # Tilting and wins both keep to what is known, and a target may have another mode.
        scouts, is_spread = places[: size // 4], self.family.is_spread
        scouts[:, is_spread] = self.family.target.draw(len(scouts), rng)[:, is_spread]
        return _Candidates(places, self._move_some_to_the_target(places), drawn=len(drawn))

    def _probabilities_nearby(
        self, neighbourhood: Neighbourhood, candidates: _Candidates
    ) -> np.ndarray:
        """Like `_probabilities`, with the chances that the neighbourhood predicts."""
        places, tilted, drawn = candidates
        chances, episodes = neighbourhood.predicted(places)
        # Where a loss ends an episode early, as a crash does, trying is cheap. Raising the chances
        # to a power under 1 moves the best one from a half down to as little as a tenth.
        hopes = chances ** min(max(neighbourhood.cost_of_losing() ** 3, _BOLDEST), 1)
        worth = _sharpened(hopes * (1 - hopes), _POWER)
        # More wins in a region give it more candidates, and so yet more episodes. Dividing by the
        # episodes that are already near a task keeps one region from taking them all.
        preferred = tilted * worth / np.sqrt(episodes)
        # Even an impossible task has easier variants that are won half the time, so it prefers
        # variants that are nearer to the target. That preference fades at low chances, since rare
        # wins near the target may be luck.
        if (is_ordered := self.family.is_ordered).any():
            nearness = neighbourhood.points_of(places)[:, is_ordered].mean(axis=1)
            preferred *= np.exp(_PULL * nearness * np.minimum(2 * hopes, 1) ** 2)
        # Neither wins nor nearness may favour one value of a choice, or the others would starve.
        if (is_choice := self.family.is_choice).any():
            kinds = _numbered(places[:, is_choice])
            is_drawn = np.arange(len(places)) < drawn
            shares = np.bincount(kinds, is_drawn * tilted * worth)
            preferred *= (shares / np.maximum(np.bincount(kinds, preferred), 1e-300))[kinds]
        return self._blended(places, tilted, preferred, chances, worth)

    def _move_some_to_the_target(self, places: np.ndarray) -> np.ndarray:
        """Moves every sixteenth of the `places` into the target, changing the array itself.

        Returns a weight for each place. It is nearly 0 for the moved ones, so that they are drawn
        only for the target's own share of the episodes.
        """
        family, weights = self.family, np.ones(len(places))
        if family.is_ordered.any():
            places[::_IN_TARGET_EVERY, family.is_ordered] = family.top[family.is_ordered]
            weights[::_IN_TARGET_EVERY] = 1e-9
        return weights


def _sharpened(learnability: np.ndarray, power: int) -> np.ndarray:
    """Returns what each task is worth. That is never 0, so that any set of tasks can be drawn."""
    return learnability**power + 1e-300


def _numbered(rows: np.ndarray) -> np.ndarray:
    """Returns an index for each row, which equal rows share. `np.unique` by rows is far slower."""
    order = np.lexsort(rows.T)
    is_new = (rows[order[1:]] != rows[order[:-1]]).any(axis=1)
    numbers = np.zeros(len(rows), np.intp)
    numbers[order[1:]] = is_new.cumsum()
    return numbers


def _normalized(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()
