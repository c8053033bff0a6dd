"""Finds a fall in the target's score while its easier variants are won: negative transfer.

The target's scores in the latest periods of a `History` are compared with those in every earlier
stretch of periods. A *comparison* is one such pair of an earlier and a recent stretch.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxcur.teachers.history import History

# In periods, of which a run fills 32 to 64. Shorter stretches would catch a learner's passing dips.
_STRETCHES = (4, 8, 16, 32)
_LEAST_FALL = 0.2
_LEAST_SWINGS = 7.0  # A fall has to be this many times the usual swing of the target's score.
# The square of 4.5 standard errors, since there are hundreds of comparisons at each of many calls.
_LEAST_EVIDENCE = 20.0
_WON, _VARIANT_EPISODES, _EPISODES_FOR_A_VALUE = 0.7, 20, 10


class Fall(NamedTuple):
    """Mean scores: the target's before and after its fall, and the easier variants' after it."""

    earlier: float
    recent: float
    variants: float


class _Scores(NamedTuple):
    """For each comparison, a mean score and the number of episodes that it is worth."""

    mean: np.ndarray
    episodes: np.ndarray


def find_fall(history: History, *, counts_successes: bool = False) -> Fall | None:
    """Returns the clearest fall that neither chance nor the teacher's choice of tasks explains.

    Args:
      history: Its scores have to keep their meaning over time, and a high one has to be a win.
      counts_successes: Whether scores are the environment's reports of success. Returns stood in
        until the first report, so periods that hold a fraction of a win are left out.
    """
    sums = history.sums[:2, : -(-history.steps // history.period)]
    if counts_successes:
        has_fraction = (sums[1] % 1 > 0).any(axis=1)
        sums = sums[:, np.flatnonzero(has_fraction).max(initial=-1) + 1 :]
    if sums.shape[1] < 2 * min(_STRETCHES):
        return None
    # A stretch without the episodes in question gets NaN, which passes none of the tests.
    with np.errstate(invalid="ignore", divide="ignore"):
        variants = _variants_score(history, sums[:, -min(_STRETCHES) :].sum(axis=1))
        if not variants >= _WON:
            return None
        before, after = _comparisons(sums)
        earlier, recent, latest = _in_same_tasks(history, before, after)
        is_fall = _is_clearly_lower(recent, earlier)
        in_variants = _all_episodes(history, after[0]) - after[0, :, history.final_row]
        is_fall &= in_variants >= _VARIANT_EPISODES
        is_fall &= earlier.mean - recent.mean >= _LEAST_SWINGS * _usual_swing(history, sums)
        is_fall &= latest <= earlier.mean - _LEAST_FALL / 2  # Otherwise it has recovered.
        if not (history.family.target.is_one_task or history.tasks):
            is_fall &= _is_clearly_lower(_best_part(history, before, after), earlier)
    if not is_fall.any():
        return None
    clearest = np.where(is_fall, _evidence(earlier, recent), 0).argmax()
    return Fall(float(earlier.mean[clearest]), float(recent.mean[clearest]), variants)


def _comparisons(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns [2, comparisons, rows] episodes and scores, of the earlier and recent stretches."""
    periods = sums.shape[1]
    starts, ends, recent_starts = np.transpose(
        [
            (start, start + length, periods - recent_length)
            for recent_length in _STRETCHES
            for length in _STRETCHES
            for start in range(0, periods - recent_length - length + 1, length // 4)
        ]
    )
    totals = np.concatenate([np.zeros_like(sums[:, :1]), sums.cumsum(axis=1)], axis=1)
    return totals[:, ends] - totals[:, starts], totals[:, -1:] - totals[:, recent_starts]


def _usual_swing(history: History, sums: np.ndarray) -> float:
    """How far the target's score in a short stretch usually is from the mean of its neighbours'.

    A learner gets better and worse from one update to the next, and however many episodes measure
    such a swing, it is no fall. A trend does not raise this median, and nor does one sudden change.
    """
    length = min(_STRETCHES)
    windows = sliding_window_view(sums[..., history.final_row], length, axis=1)
    episodes, scores = windows.sum(axis=2)
    means = scores / episodes
    swings = abs(means[length:-length] - (means[: -2 * length] + means[2 * length :]) / 2)
    swings = swings[~np.isnan(swings)]
    return float(np.median(swings)) if swings.size else 0.0


def _variants_score(history: History, sums: np.ndarray) -> float:
    """Returns the mean score at the easier values, from [2, rows] episodes and scores.

    The values count alike, since a teacher dwells on those that are won only half of the time.
    """
    is_easier = np.zeros(sums.shape[1], bool)
    for axis in np.flatnonzero(history.family.is_ordered).tolist():
        is_easier[history.axis_rows(axis)][:-1] = True
    episodes, scores = sums[:, is_easier]
    weights = np.minimum(episodes, _EPISODES_FOR_A_VALUE)
    return float(np.nansum(weights * scores / episodes) / weights.sum())


def _all_episodes(history: History, episodes: np.ndarray) -> np.ndarray:
    """Sums [comparisons, rows] episodes over the first axis's rows, since every task has one."""
    return episodes[:, history.axis_rows(0)].sum(axis=1)


def _in_same_tasks(
    history: History, before: np.ndarray, after: np.ndarray
) -> tuple[_Scores, _Scores, np.ndarray]:
    """Returns the target's scores in both stretches, and its mean in the very latest episodes.

    Where the history has a row for each task, a task has the same weight in all three, which is
    Mantel and Haenszel's. So it does not matter which tasks the teacher preferred when.
    """
    family, rows = history.family, np.array([history.final_row])
    if history.tasks:
        rows = history.task_rows.start + np.flatnonzero(family.target.holds(family.grid))
    before, after = before[..., rows], after[..., rows]
    weights = 1 / (1 / before[0] + 1 / after[0])
    weights /= weights.sum(axis=1, keepdims=True)

    def weighted(episodes: np.ndarray, scores: np.ndarray) -> _Scores:
        per_episode = weights / np.maximum(episodes, 1)
        return _Scores((per_episode * scores).sum(axis=1), 1 / (per_episode * weights).sum(axis=1))

    latest = weights @ np.nan_to_num(history.recent_scores()[rows])
    return weighted(*before), weighted(*after), latest


def _best_part(history: History, before: np.ndarray, after: np.ndarray) -> _Scores:
    """Estimates the most that the agent would now score in the target's tasks of `before`.

    This is for a target whose tasks have no rows of their own. At worst the earlier tasks all had
    the best value of one axis. A shift along each other axis adds at most the share of episodes
    that it moved.
    """
    family = history.family
    axes = np.flatnonzero(~family.is_ordered).tolist()
    if any(history.sizes[axis] < family.shape[axis] for axis in axes):
        # A move to the harder items within one row would look just like a fall.
        return _Scores(*np.full((2, before.shape[1]), np.nan))
    shares_before, shares_after = (
        episodes / _all_episodes(history, episodes)[:, None] for episodes in (before[0], after[0])
    )
    gained = np.maximum(shares_after - shares_before, 0)
    moved = {axis: gained[:, history.axis_rows(axis)].sum(axis=1) for axis in axes}
    scores = np.nan_to_num(history.recent_scores(in_target=True), nan=-1)
    bounds, episodes = [], []
    for axis in axes:
        if not family.parents[axis]:
            best = history.firsts[axis] + scores[history.axis_rows(axis)].argmax()
            bounds.append(scores[best] + sum(moved.values()) - moved[axis])
            episodes.append(history.in_target[0, best])
    return _Scores(np.min(bounds, axis=0), np.array(episodes)[np.argmin(bounds, axis=0)])


def _is_clearly_lower(recent: _Scores, earlier: _Scores) -> np.ndarray:
    is_large = earlier.mean - recent.mean >= _LEAST_FALL
    return is_large & (_evidence(earlier, recent) >= _LEAST_EVIDENCE)


def _evidence(first: _Scores, second: _Scores) -> np.ndarray:
    """The G-test's statistic for wins and losses. Graded scores vary less, so it is safe there."""
    episodes = first.episodes + second.episodes
    pooled = (first.mean * first.episodes + second.mean * second.episodes) / episodes
    apart = first.episodes * _entropy(first.mean) + second.episodes * _entropy(second.mean)
    return 2 * (episodes * _entropy(pooled) - apart)


def _entropy(chance: np.ndarray) -> np.ndarray:
    chance = np.clip(chance, 1e-12, 1 - 1e-12)
    return -chance * np.log(chance) - (1 - chance) * np.log1p(-chance)
