"""Bayesian linear regression from a curriculum's tasks and their order to its value."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import linalg, sparse, stats

from jaxcur.search.space import Space
from jaxcur.search.stage import Curriculum

# The prior standard deviation of a kind of feature's weights, where it is not 1.
_SCALES = {"first": 0.7, "last": 1.5, "next_to_last": 0.7}
_NOISE_SHARES = (0.03, 0.1, 0.3, 1.0)
_MOST_POINTS = 1000  # Fitting is cubic in the curricula, so a long search keeps its best.


def features(curricula: Sequence[Curriculum], space: Space) -> sparse.csr_array:
    """Returns a row of scaled indicators for each curriculum."""
    number, n = {task: index for index, task in enumerate(space.names)}, len(space.names)
    longest = max(2, *map(len, curricula))
    # Aligned at the end, nearest the final task. -1 is no task.
    grid = np.array([[-1] * (longest - len(c)) + [number[t] for t in c] for c in curricula])
    lengths = (grid >= 0).sum(1)
    early, late = np.array(list(itertools.combinations(range(longest), 2))).T
    pairs = np.where(grid[:, early] >= 0, grid[:, early] * n + grid[:, late], -1)
    kinds = {
        "present": (grid, n),
        "first": (np.take_along_axis(grid, -lengths[:, None], axis=1), n),
        "last": (grid[:, -1:], n),
        "next_to_last": (grid[:, -2:-1], n),
        "before": (pairs, n * n),
        "adjacent": (pairs[:, late == early + 1], n * n),
        "last_pair": (pairs[:, -1:], n * n),
        "length": (lengths[:, None], max(n, space.longest) + 1),
    }
    blocks = []
    for kind, (columns, width) in kinds.items():
        rows = np.nonzero(columns >= 0)[0]
        entries = np.full(len(rows), _SCALES.get(kind, 1.0)), (rows, columns[columns >= 0])
        blocks.append(sparse.csr_array(entries, shape=(len(grid), width)))
    return sparse.hstack(blocks, format="csr")


def sample_weights(
    values: Mapping[Curriculum, float],
    space: Space,
    count: int,
    spread: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns [features, count] draws from the posterior, with its spread scaled by `spread`."""
    curricula, targets = list(values), _targets(np.array(list(values.values())))
    best = np.argsort(-targets, kind="stable")[:_MOST_POINTS]
    inputs = features([curricula[index] for index in best], space)
    targets = targets[best] - targets[best].mean()
    gram = (inputs @ inputs.T).toarray()
    fits = [_fit(gram, targets, share * gram.diagonal().mean()) for share in _NOISE_SHARES]
    _, factor, noise, scale = max(fits, key=lambda fit: fit[0])

    # Matheron's rule: a draw from the prior, corrected by its errors on the data.
    prior = spread * scale * rng.standard_normal((inputs.shape[1], count))
    jitter = spread * scale * np.sqrt(noise) * rng.standard_normal((len(targets), count))
    return prior + inputs.T @ linalg.cho_solve(factor, targets[:, None] - inputs @ prior - jitter)


def _targets(values: np.ndarray) -> np.ndarray:
    """Ranks cope with -∞, NaN and ties. Their logarithm spends the model on the best curricula."""
    ranks = stats.rankdata(-np.where(np.isnan(values), -np.inf, values))
    return -np.log(ranks)


def _fit(gram: np.ndarray, targets: np.ndarray, noise: float) -> tuple[float, tuple, float, float]:
    """Returns the log evidence, the Cholesky factor, the noise and the best scale of the prior."""
    factor = linalg.cho_factor(gram + noise * np.eye(len(gram)))
    variance = max(targets @ linalg.cho_solve(factor, targets) / len(targets), 1e-9)
    evidence = -len(targets) / 2 * np.log(variance) - np.log(factor[0].diagonal()).sum()
    return evidence, factor, noise, np.sqrt(variance)
