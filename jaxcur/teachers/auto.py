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
from jaxcur.teachers.method import TeachingMethod, target_weights
from jaxcur.teachers.success_model import SuccessModel

_CANDIDATES = 1024  # The tasks among which a batch is drawn.
_CANDIDATES_FOR_AN_ITEM = 16
_IN_TARGET_EVERY = 16  # One in so many candidates is moved into the target.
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
    """Proposes tasks that are predicted to be won about half the time, and tasks of the target.

    Attributes:
      target_sums: [2] the recent episodes in the target, and the sum of their scores.
      uses: [items + 1] how many batches each item has been in. It is empty without items.
      promising: [any, axes] places of the items that are most worth trying again.
    """

    final_share = 0.8  # The target's, at a score of 1. The rest keeps the agent from forgetting.
    length_power = 0.75  # At 1, the weights would be shares of the steps.
    seeks_spread = True
    lists_tasks = False
    neighbourhood: "Neighbourhood | None" = None
    file_names = saved_as("model neighbourhood target_sums uses promising final_share length_power")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.model = SuccessModel(family)
        self._tilting = Tilting(self.model)
        self._has_items = bool(self.model.items.size)
        if adds_to(self.model):
            self.neighbourhood = Neighbourhood(self.model)
        self.target_sums = np.array([1.0, 0])
        self.uses = np.zeros(self.model.offsets.shape[1] if self._has_items else 0, np.float32)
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
        """Returns each task's chance of a win, and how much the task is worth training on."""
        chances, learnability = self.model.predicted(places)
        if not self._has_items:
            return chances, _sharpened(learnability, _POWER)
        uses = self.uses[index := self.model.offset_index(places)].astype(float)
        repeats = np.where(index < len(self.uses) - 1, uses - uses.min(), 0)
        return chances, _sharpened(learnability * _REPEAT**repeats, _ITEM_POWER)

    def _probabilities(self, places: np.ndarray, tilted: np.ndarray) -> np.ndarray:
        """Returns the candidates' probabilities, from their weights in the tilted distribution."""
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
        weights = self._tilting.weights()
        exists = self.family.exists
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
        self, neighbourhood: "Neighbourhood", count: int, rng: np.random.Generator
    ) -> _Candidates:
        """Draws candidates as `_candidates` does, but half of them near tasks that were won."""
        size = min(max(_CANDIDATES_FOR_A_TASK * count, _FEWEST_CANDIDATES), _CANDIDATES)
        near_wins = neighbourhood.near_wins(size // 2, rng)
        drawn = self._tilting.draw(size - len(near_wins), rng)
        places = np.concatenate([neighbourhood.between_grid_points(drawn, rng), near_wins])
        # Tilting and wins both keep to what is known, and a target may have another mode.
        scouts, is_spread = places[: size // 4], self.family.is_spread
        scouts[:, is_spread] = self.family.target.draw(len(scouts), rng)[:, is_spread]
        return _Candidates(places, self._move_some_to_the_target(places), drawn=len(drawn))

    def _probabilities_nearby(
        self, neighbourhood: "Neighbourhood", candidates: _Candidates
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
        # Even an impossible task has easier variants that are won half the time, so the teacher
        # prefers variants that are nearer to the target. That preference fades at low chances,
        # since rare wins near the target may be luck.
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

        Returns a weight for each place. The weight is nearly 0 for the moved places, so that they
        are drawn only for the target's own share of the episodes.
        """
        family = self.family
        weights = np.ones(len(places))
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


_BETAS = np.array([0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1, 1.3, 1.7, 2.2, 3, 4, 6])
_STRAYS = 0.3  # The mean number of axes on which a task may have any value at all.
# In logits. All of a spread is in the target, so it is not narrowed for the last of a gain, which
# would be noise where all tasks score alike.
_LEAST_GAIN = 1.5
_MOST_STRAYS = 0.15  # On one axis.


class Tilting:
    """Draws tasks that are about as hard as the agent can bear, without listing a family.

    It samples easier values more often, until the predicted success rate is 50%: the uniform
    distribution is tilted by exp(beta * logit). The model's logit is a sum, so the axes stay
    independent. Choices and items are drawn as in the target, and each gets a beta of its own.
    """

    file_names = saved_as()  # The model has all the state.

    def __init__(self, model: SuccessModel) -> None:
        self._model = model
        self._family = model.family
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
        """Returns [count, axes] whole positions, also on the axes that a task lacks."""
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


_EPISODES = 1024  # How many episodes are remembered.
_BANDWIDTH = 0.06
_MODEL_EPISODES = 1.0  # The model's prediction counts as so many episodes in the very same task.
_KERNEL_AXES = 4  # On more axes than these, hardly any two episodes would be neighbours.
# The limit for a family without a `Range`. With more, the gain is not worth the time.
_MOST_AXES = 6
_STEP, _DRIFT = 0.08, 0.04  # A new task's deviation from a won one, and its mean move to the end.
_FINEST = 1 / 256  # Nearer to the end of a range than this share of it, the scale is linear again.

# The scale of a range, as a table from the share of the way that is left, to a point's own.
_LEFT = np.append(0, np.geomspace(_FINEST / 16, 1, 128))
_LEFT_ON_SCALE = (_LEFT + np.log1p(_LEFT / _FINEST) / np.log1p(1 / _FINEST)) / 2


def adds_to(model: SuccessModel) -> bool:
    """Returns whether a `Neighbourhood` can see what the model of this family cannot."""
    family = model.family
    if family.is_nested or family.is_item.any():
        return False
    if (family.is_range & family.is_ordered).any():
        return True
    is_coarse = bool(family.is_spread.any()) or not model.has_offsets
    return is_coarse and len(family.shape) <= _MOST_AXES


class Neighbourhood:
    """What the latest episodes say about the tasks near them, without items or nested axes.

    `SuccessModel` is a sum over the axes, on a coarse grid. So it cannot say that a goal is inside
    a wall, which depends on both of its coordinates, or that the last percent of a range is the
    hard part. Kernel regression on the latest episodes corrects the model wherever there are some.

    Distances are between *points*, which go from 0 to 1 on every axis. On a `Range` that scale is
    half linear and half logarithmic in the distance from the final value, so it is finest there.

    Attributes:
      points: [episodes, axes]
      scores, steps: [episodes]
    """

    file_names = saved_as("points scores steps")

    def __init__(self, model: SuccessModel) -> None:
        self._model = model
        self._family = model.family
        self._is_stretched = self._family.is_range & self._family.is_ordered
        self._stretched = np.flatnonzero(self._is_stretched).tolist()
        self._is_choice = self._family.is_choice
        self._tops = np.maximum(self._family.top, 1)
        self._nearly_there = self.points_of(self._tops[None] - 0.5)[0]
        self.points = np.empty((0, len(self._tops)), np.float32)
        self.scores, self.steps = np.empty((2, 0), np.float32)

    def points_of(self, places: np.ndarray) -> np.ndarray:
        """Returns the points of [count, axes] places."""
        return self._rescaled(places / self._tops, _LEFT, _LEFT_ON_SCALE)

    def _places_of(self, points: np.ndarray) -> np.ndarray:
        places = self._rescaled(points.copy(), _LEFT_ON_SCALE, _LEFT) * self._family.top
        return np.where(self._family.is_range, places, np.rint(places))

    def _rescaled(self, shares: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Changes the ranges of [count, axes] `shares` in place, and returns `shares`."""
        for axis in self._stretched:
            shares[:, axis] = 1 - np.interp(1 - shares[:, axis], old, new)
        return shares

    def add(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        """Remembers a batch of episodes, and forgets the oldest."""
        sample = slice(None, None, -(-len(places) // _EPISODES))  # A batch may be sorted by task.
        self.points = _latest(self.points, self.points_of(places[sample]))
        self.scores = _latest(self.scores, scores[sample])
        self.steps = _latest(self.steps, steps[sample])

    def cost_of_losing(self) -> float:
        """Returns the mean length of the lost episodes over that of the won ones, or 1."""
        wins = self.scores
        losses = 1 - self.scores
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
        new, old = (rows[:, smooth] / np.float32(_BANDWIDTH) for rows in (points, self.points))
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
