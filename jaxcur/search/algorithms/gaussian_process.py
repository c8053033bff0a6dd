"""A Gaussian process over curricula's tasks and order, fitted to noisy single trials."""

import collections
import functools
import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
from scipy import linalg, sparse

from jaxcur.search.space import Space
from jaxcur.search.stage import Curriculum

_OWN_EFFECT = 0.2  # The prior deviation of a curriculum's own effect. Shared features have 1.
_FLOOR = 0.5  # A single trial is clipped at this many deviations below the mean of all.
_NOISE_SHARES = (0.1, 0.3, 1.0, 3.0, 10.0)  # A trial's variance over the prior's.
_USUAL_SPREAD = 6  # The pooled variance weighs as much as this many of a curriculum's trials.
_MOST_POINTS, _POOLS = 600, 200  # Fitting is cubic, so a long search pools its lesser curricula.
_ORDERED = 8  # Pairs of stages are features only among this many last ones.


class CurriculumFeatures:
    """Numbers the features of curricula as it meets them, so that no space is ever listed."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._columns: dict[Hashable, int] = {}
        self._row = functools.lru_cache(2**16)(self._new_row)

    def _listed(self, curriculum: Curriculum) -> Iterator[tuple[Hashable, float]]:
        """Yields each feature that others can share, with a weight. Having a task weighs 1."""
        yield ("length", len(curriculum)), 0.2
        groups = [self._space.stage(name).tasks for name in curriculum]
        for place, index, scale in [("last", -1, 0.6), ("first", 0, 0.5)] if groups else ():
            for task in groups[index]:
                yield (place, task), scale / len(groups[index]) ** 0.5
        for name, tasks in zip(curriculum, groups, strict=True):
            yield from ((("has", task), len(tasks) ** -0.5) for task in tasks)
            if not self._space.is_plain:  # A task's durations are alike, but not the same.
                yield from [(("stage", name), 0.7), (("share", self._space.stage(name).share), 0.5)]
        ordered = groups[-_ORDERED:]
        yield from ((("before", *pair), 0.5) for pair in itertools.combinations(ordered, 2))
        yield from ((("adjacent", *pair), 0.3) for pair in itertools.pairwise(groups))
        yield from ((("before the last", group, groups[-1]), 0.3) for group in ordered[:-1])
        yield ("last two", *groups[-2:]), 0.35
        yield ("last three", *groups[-3:]), 0.3
        yield ("in any order", frozenset(groups)), 0.4
        # The agent that it makes, and the one that it goes on from.
        yield from [(("agent", *groups), 0.35), (("agent", *groups[:-1]), 0.35)]

    def _new_row(self, curriculum: Curriculum) -> tuple[np.ndarray, np.ndarray]:
        weights: dict[Hashable, float] = collections.defaultdict(float)
        for feature, weight in self._listed(curriculum):
            weights[feature] += weight
        features = *weights, ("itself", curriculum)
        columns = [self._columns.setdefault(feature, len(self._columns)) for feature in features]
        # One prior variance for all, or long curricula would win most draws.
        scales = np.array([*weights.values()]) / np.linalg.norm([*weights.values()])
        return np.array(columns), np.append(scales, _OWN_EFFECT)

    def matrix(self, curricula: Sequence[Curriculum]) -> sparse.csr_array:
        """Its columns are only the features that these curricula have."""
        columns, scales = zip(*map(self._row, curricula), strict=True)
        _, compact = np.unique(np.concatenate(columns), return_inverse=True)
        ends = np.cumsum([0, *map(len, columns)])
        return sparse.csr_array((np.concatenate(scales), compact, ends))


class Posterior:
    """The posterior over `candidates`, given some curricula's values in single trials."""

    def __init__(
        self,
        features: CurriculumFeatures,
        trials: Mapping[Curriculum, Sequence[float]],
        candidates: Sequence[Curriculum],
    ) -> None:
        means, counts, spreads = _targets(list(trials.values()))
        order = np.argsort(-means * np.sqrt(counts), kind="stable")
        tried = list(map(list(trials).__getitem__, order))
        inputs = features.matrix([*tried, *candidates])
        self._tried, self._candidates = inputs[: len(tried)], inputs[len(tried) :]
        self._targets, variances = means[order] - means[order].mean(), (spreads / counts)[order]
        if len(tried) > _MOST_POINTS:
            pools, variances = _pools(tried, means[order], variances)
            self._tried, self._targets = pools @ self._tried, pools @ self._targets
        gram = (self._tried @ self._tried.T).toarray()
        noises = (share * gram.diagonal().mean() * variances for share in _NOISE_SHARES)
        fits = [_fit(gram, self._targets, noise) for noise in noises]
        _, self._factor, self._noise, self.scale = max(fits, key=lambda fit: fit[0])
        self.means = self._through_data(self._targets[:, None])[:, 0]

    def _through_data(self, targets: np.ndarray) -> np.ndarray:
        weights = linalg.cho_solve(self._factor, targets, check_finite=False)
        return self._candidates @ (self._tried.T @ weights)

    def deviations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Returns [candidates, count] draws less `means`, by Matheron's rule."""
        prior = rng.standard_normal((self._tried.shape[1], count))
        noise = np.sqrt(self._noise)[:, None] * rng.standard_normal((len(self._noise), count))
        return self.scale * (
            self._candidates @ prior - self._through_data(self._tried @ prior + noise)
        )


def _targets(trials: Sequence[Sequence[float]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns standardized means, their counts, and each one's variance over the pooled one.

    Very low scores are clipped until a curriculum has many trials. One bad trial says little, but
    with a fixed clip a curriculum that often fails would look better than a steady one.
    """
    counts, values = np.array(list(map(len, trials))), np.concatenate(trials)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    values = np.clip(np.nan_to_num(values, nan=-np.inf), low - (high - low or 1), high)
    floors = values.mean() - _FLOOR * values.std() * np.sqrt(counts)
    values = np.maximum(values, floors.repeat(counts))
    firsts = np.cumsum(counts) - counts
    means = np.add.reduceat(values, firsts) / counts
    squares = np.add.reduceat((values - means.repeat(counts)) ** 2, firsts)
    own = squares / squares.sum() * (counts - 1).sum() if squares.any() else counts - 1
    spreads = (_USUAL_SPREAD + own) / (_USUAL_SPREAD + counts - 1)
    return (means - np.median(means)) / (means.std() or 1), counts, spreads


def _pools(
    tried: Sequence[Curriculum], means: np.ndarray, variances: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Returns [points, curricula] weights of averages, and the variance of each average.

    The best and the most tried curricula are points of their own. The others are averaged with
    those that end in the same stages. Dropping them would make the model forget what has failed.
    """
    order = np.argsort(-(1 + np.maximum(means, 0)) / np.sqrt(variances), kind="stable")
    alone = _MOST_POINTS - _POOLS
    others = sorted(order[alone:], key=lambda index: tried[index][::-1])
    points = np.empty(len(tried), int)
    points[order[:alone]] = np.arange(alone)
    points[others] = alone + np.arange(len(others)) * _POOLS // len(others)
    pooled = 1 / np.bincount(points, 1 / variances)
    return sparse.csr_array((pooled[points] / variances, (points, np.arange(len(tried))))), pooled


def _fit(
    gram: np.ndarray, targets: np.ndarray, noise: np.ndarray
) -> tuple[float, tuple, np.ndarray, float]:
    """Returns the log evidence, the Cholesky factor, the noise and the best scale of the prior."""
    factor = linalg.cho_factor(gram + np.diag(noise), check_finite=False)
    # On a plateau nothing is known, and draws must still differ.
    variance = max(targets @ linalg.cho_solve(factor, targets) / len(targets), 1e-4)
    evidence = -len(targets) / 2 * np.log(variance) - np.log(factor[0].diagonal()).sum()
    return evidence, factor, noise, np.sqrt(variance)
