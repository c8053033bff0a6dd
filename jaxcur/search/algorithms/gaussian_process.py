"""A Gaussian process over features of curricula, and the `auto` search's model built on it."""

import collections
import functools
import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from jaxcur.search.space import Curriculum, Space

_OWN_EFFECT = 0.2  # The prior deviation of a curriculum's own effect. Shared features have 1.
_FLOOR = 0.5  # A single trial is clipped at this many deviations below the mean of all.
_NOISE_SHARES = (0.1, 0.3, 1.0, 3.0, 10.0)  # A trial's variance over the prior's.
_USUAL_SPREAD = 6  # The pooled variance weighs as much as this many of a curriculum's trials.
_MOST_POINTS, _POOLS = 600, 200  # Fitting is cubic, so a long search pools its lesser curricula.
_ORDERED = 8  # Pairs of stages are features only among this many last ones.


class _Fit(NamedTuple):
    log_evidence: float
    factor: tuple[np.ndarray, bool]  # Cholesky's, of the Gram matrix plus the noise.
    noise: np.ndarray  # [points] variances, as multiples of the prior's
    scale: float  # The prior deviation of the weights that best explains the targets.


class GaussianProcess:
    """Bayesian linear regression, solved through the Gram matrix of its sparse inputs.

    The level of noise and the scale of the prior are those with the greatest evidence.

    Args:
      inputs: [points, features].
      targets: [points], with a mean of about 0.
      variances: [points] the noise of each target, relative to the others'.
      noise_shares: The levels of noise to try, each as a multiple of a point's prior variance.
      least_variance: Of the prior. On a plateau nothing is known, and draws must still differ.

    Attributes:
      mean_weights: [features, 1] the posterior mean.
      scale: The prior standard deviation of each weight.
    """

    def __init__(
        self,
        inputs: sparse.csr_array,
        targets: np.ndarray,
        variances: np.ndarray,
        *,
        noise_shares: Sequence[float],
        least_variance: float,
    ) -> None:
        gram = (inputs @ inputs.T).toarray()
        noises = (share * gram.diagonal().mean() * variances for share in noise_shares)
        fits = [_fit(gram, targets, noise, least_variance) for noise in noises]
        self._inputs = inputs
        self._fit = max(fits, key=lambda fit: fit.log_evidence)
        self.mean_weights = self._regression(targets[:, None])
        self.scale = self._fit.scale

    def _regression(self, targets: np.ndarray) -> np.ndarray:
        """Returns the [features, columns] mean weights for [points, columns] targets."""
        return self._inputs.T @ linalg.cho_solve(self._fit.factor, targets, check_finite=False)

    def weight_deviations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Returns [features, count] draws of the weights from the posterior, less their mean.

        By Matheron's rule, such a draw is a draw from the prior, less what the regression would
        recover of that draw from noisy targets.
        """
        points, features = self._inputs.shape
        prior = rng.standard_normal((features, count))
        noise = np.sqrt(self._fit.noise)[:, None] * rng.standard_normal((points, count))
        return self.scale * (prior - self._regression(self._inputs @ prior + noise))


def _fit(gram: np.ndarray, targets: np.ndarray, noise: np.ndarray, least_variance: float) -> _Fit:
    factor = linalg.cho_factor(gram + np.diag(noise), check_finite=False)
    variance = max(targets @ linalg.cho_solve(factor, targets) / len(targets), least_variance)
    evidence = -len(targets) / 2 * np.log(variance) - np.log(factor[0].diagonal()).sum()
    return _Fit(evidence, factor, noise, np.sqrt(variance))


class CurriculumFeatures:
    """Describes curricula by their tasks and order, and gives each new feature the next column."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._columns: dict[Hashable, int] = {}
        self._row = functools.lru_cache(2**16)(self._new_row)

    def _shared_features(self, curriculum: Curriculum) -> Iterator[tuple[Hashable, float]]:
        """Yields each feature that others can share, with a weight. Having a task weighs 1."""
        yield ("length", len(curriculum)), 0.2
        groups = [self._space.stage(name).tasks for name in curriculum]
        if groups:
            yield from ((("last", task), 0.6 / len(groups[-1]) ** 0.5) for task in groups[-1])
            yield from ((("first", task), 0.5 / len(groups[0]) ** 0.5) for task in groups[0])
        for name, tasks in zip(curriculum, groups, strict=True):
            yield from ((("has", task), len(tasks) ** -0.5) for task in tasks)
            if not self._space.is_plain:  # A task's durations are alike, but not the same.
                yield ("stage", name), 0.7
                yield ("share", self._space.stage(name).share), 0.5
        ordered = groups[-_ORDERED:]
        yield from ((("before", *pair), 0.5) for pair in itertools.combinations(ordered, 2))
        yield from ((("adjacent", *pair), 0.3) for pair in itertools.pairwise(groups))
        yield from ((("before the last", group, groups[-1]), 0.3) for group in ordered[:-1])
        yield ("last two", *groups[-2:]), 0.35
        yield ("last three", *groups[-3:]), 0.3
        yield ("in any order", frozenset(groups)), 0.4
        # The agent that the curriculum leaves, and the agent that enters its last stage.
        yield ("agent", *groups), 0.35
        yield ("agent", *groups[:-1]), 0.35

    def _new_row(self, curriculum: Curriculum) -> tuple[np.ndarray, np.ndarray]:
        weights: dict[Hashable, float] = collections.defaultdict(float)
        for feature, weight in self._shared_features(curriculum):
            weights[feature] += weight
        features = *weights, ("itself", curriculum)
        columns = [self._columns.setdefault(feature, len(self._columns)) for feature in features]
        # One prior variance for all, or long curricula would win most draws.
        scales = np.array([*weights.values()]) / np.linalg.norm([*weights.values()])
        return np.array(columns), np.append(scales, _OWN_EFFECT)

    def matrix(self, curricula: Sequence[Curriculum]) -> sparse.csr_array:
        """Returns [curricula, features], with only the features that these curricula have."""
        columns, scales = zip(*map(self._row, curricula), strict=True)
        _, compact = np.unique(np.concatenate(columns), return_inverse=True)
        ends = np.cumsum([0, *map(len, columns)])
        return sparse.csr_array((np.concatenate(scales), compact, ends))


class Posterior:
    """The posterior over `candidates`, given some curricula's values in single trials.

    Attributes:
      means: [candidates] in standardized units.
      scale: The prior's standard deviation, in the same units.
    """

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
        inputs, self._candidates = inputs[: len(tried)], inputs[len(tried) :]
        targets = means[order] - means[order].mean()
        variances = (spreads / counts)[order]
        if len(tried) > _MOST_POINTS:
            pools, variances = _pools(tried, means[order], variances)
            inputs = pools @ inputs
            targets = pools @ targets
        self._process = GaussianProcess(
            inputs, targets, variances, noise_shares=_NOISE_SHARES, least_variance=1e-4
        )
        self.means = (self._candidates @ self._process.mean_weights)[:, 0]
        self.scale = self._process.scale

    def deviations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Returns [candidates, count] draws from the posterior, less `means`."""
        return self._candidates @ self._process.weight_deviations(count, rng)


def _targets(trials: Sequence[Sequence[float]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each curriculum's standardized mean, count of trials and relative variance.

    The variance is relative to the pooled variance of all curricula.

    Very low scores are clipped until a curriculum has many trials. One bad trial says little, but
    with a fixed clip a curriculum that often fails would look better than a steady one.
    """
    counts = np.array(list(map(len, trials)))
    values = np.concatenate(trials)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    values = np.clip(np.nan_to_num(values, nan=-np.inf), low - (high - low or 1), high)
    floors = values.mean() - _FLOOR * values.std() * np.sqrt(counts)
    values = np.maximum(values, floors.repeat(counts))
    firsts = np.cumsum(counts) - counts
    means = np.add.reduceat(values, firsts) / counts
    squares = np.add.reduceat((values - means.repeat(counts)) ** 2, firsts)
    scaled_squares = squares / squares.sum() * (counts - 1).sum() if squares.any() else counts - 1
    spreads = (_USUAL_SPREAD + scaled_squares) / (_USUAL_SPREAD + counts - 1)
    return (means - np.median(means)) / (means.std() or 1), counts, spreads


def _pools(
    tried: Sequence[Curriculum], means: np.ndarray, variances: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Returns [points, curricula] weights of averages, and the variance of each average.

    The best and the most tried curricula are points of their own. The other curricula are averaged
    in groups that end in the same stages. Dropping those curricula would make the model forget what
    has failed.
    """
    order = np.argsort(-(1 + np.maximum(means, 0)) / np.sqrt(variances), kind="stable")
    alone = _MOST_POINTS - _POOLS
    others = sorted(order[alone:], key=lambda index: tried[index][::-1])
    points = np.empty(len(tried), int)
    points[order[:alone]] = np.arange(alone)
    points[others] = alone + np.arange(len(others)) * _POOLS // len(others)
    pooled = 1 / np.bincount(points, 1 / variances)
    return sparse.csr_array((pooled[points] / variances, (points, np.arange(len(tried))))), pooled
