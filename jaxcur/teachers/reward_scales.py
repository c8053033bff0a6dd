"""Turns the rewards of groups of rollouts, on any scale, into what a teacher learns from.

A *source* is a set of reward functions that apply together. Each source has scales of its own.
"""

from typing import NamedTuple

import numpy as np

from jaxcur.storage.archive import Arrays
from jaxcur.teachers.results import rates_with_the_same_spread

_REMEMBERED = 256  # Of each source, the latest groups whose rewards differ.
_OUTLIERS = 0.1  # This share of those, the widest, count only as much as the next.


class Scored(NamedTuple):
    scores: np.ndarray  # [groups, rollouts] from 0 to 1, or NaN for a rollout without a reward
    rates: np.ndarray  # [groups] the success rate that has each group's spread


class RewardScales:
    """Learns the scales from the rewards, since nobody knows a penalty's range beforehand.

    A group's spread is measured against the usual gap between a lost and a won rollout. So a
    function that always pays the same, or that rarely pays at all, does not shrink the spread.

    A score has a more cautious scale, so that a status calls nothing won for paying more than the
    rest. Its top is the most that the functions can pay together. Its bottom is 0, or the reward of
    a lost rollout if that is less.

    Args:
      weights: [functions] what multiplies each function's reward in their sum.
    """

    def __init__(self, weights: np.ndarray) -> None:
        self._weights = weights
        self._least, self._most = np.zeros((2, len(weights)))  # Of each one's weighted rewards.
        # For each source, [groups, 2] least and greatest sums.
        self._extremes: dict[tuple[bool, ...], np.ndarray] = {}

    def scored(self, rewards: np.ndarray) -> Scored:
        """Takes [groups, rollouts, functions] rewards, with NaN where a function gave none."""
        weighted = weighted_rewards(rewards, self._weights)
        self._least = np.fmin(self._least, np.fmin.reduce(weighted, axis=(0, 1)))
        self._most = np.fmax(self._most, np.fmax.reduce(weighted, axis=(0, 1)))
        totals, sources = summed_rewards(weighted), ~np.isnan(weighted).all(axis=1)
        scores, rates = np.full(totals.shape, np.nan), np.full(len(totals), np.nan)
        for source in np.unique(sources[sources.any(axis=1)], axis=0):
            rows = (sources == source).all(axis=1)
            scores[rows], rates[rows] = self._of_source(source, totals[rows])
        return Scored(scores, rates)

    def _of_source(self, source: np.ndarray, totals: np.ndarray) -> Scored:
        extremes, top = self._remember(tuple(source.tolist()), totals), self._top(source)
        if not len(extremes):  # No group has had any spread.
            scores = _scaled(totals, min(np.nanmin(totals), 0), top)
            return Scored(scores, (np.nanmean(scores, axis=1) >= 0.5).astype(float))
        lost, won = _usual_extremes(extremes)
        # These are not clipped, so that a group above or below the usual ones keeps its spread.
        rates = rates_with_the_same_spread((totals - lost) / (won - lost))
        return Scored(_scaled(totals, min(lost, 0), top), rates)

    def _remember(self, source: tuple[bool, ...], totals: np.ndarray) -> np.ndarray:
        new = np.column_stack([np.nanmin(totals, axis=1), np.nanmax(totals, axis=1)])
        # Sums that differ only by float32's rounding, such as 0.1 + 0.2 and 0.3, are equal.
        differs = ~np.isclose(new[:, 0], new[:, 1], rtol=1e-6, atol=0)
        every = np.concatenate([self._extremes.get(source, new[:0]), new[differs]])
        self._extremes[source] = every[-_REMEMBERED:]
        return self._extremes[source]

    def _top(self, source: np.ndarray) -> float:
        """A function is taken to pay up to 1 or more, unless it has only ever punished."""
        is_penalty = (self._least < 0) & (self._most == 0)
        return float(np.maximum(self._most, self._weights)[source & ~is_penalty].sum())

    def to_arrays(self) -> dict[str, np.ndarray]:
        sources = [source for source, own in self._extremes.items() for _ in own]
        return {
            "least": self._least,
            "most": self._most,
            "sources": np.array(sources, bool).reshape(-1, len(self._weights)),
            "extremes": np.concatenate([np.empty((0, 2)), *self._extremes.values()]),
        }

    def from_arrays(self, arrays: Arrays) -> None:
        self._least, self._most, sources = arrays["least"], arrays["most"], arrays["sources"]
        self._extremes = {
            tuple(source.tolist()): arrays["extremes"][(sources == source).all(axis=1)]
            for source in np.unique(sources, axis=0)
        }


def weighted_rewards(rewards: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A reward is NaN if it is missing or infinite, or if its function has no weight."""
    return np.where(np.isfinite(rewards) & (weights != 0), rewards, np.nan) * weights


def summed_rewards(weighted: np.ndarray) -> np.ndarray:
    """Sums over the functions, on the last axis. A rollout without any reward gets NaN."""
    return np.where(np.isnan(weighted).all(axis=-1), np.nan, np.nansum(weighted, axis=-1))


def _scaled(totals: np.ndarray, bottom: float, top: float) -> np.ndarray:
    if top <= bottom:  # There are only penalties, and those are 0 as a rule.
        return np.where(np.isnan(totals), np.nan, totals >= top)
    return np.clip((totals - bottom) / (top - bottom), 0, 1)


def _usual_extremes(extremes: np.ndarray) -> tuple[float, float]:
    """Returns the usual sums of a lost and of a won rollout, from groups' least and greatest.

    These are medians in which a group counts by its squared width. So the many groups that differ
    only by a small penalty do not outvote the few with a win and a loss.
    """
    widths = extremes[:, 1] - extremes[:, 0]
    widest = np.quantile(widths, 1 - _OUTLIERS, method="lower")
    if (best := extremes[:, 1].max()) > 0:  # A harsh punishment counts only as much as a win.
        widest = min(widest, best)
    weights = np.minimum(widths / widest, 1) ** 2
    lost, won = (_weighted_median(column, weights) for column in extremes.T)
    return lost, won


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(totals, totals[-1] / 2)]])
