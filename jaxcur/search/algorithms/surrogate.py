"""Surrogate search: Thompson sampling from a model of the value, over a pool of candidates.

The model is a Bayesian linear regression from a curriculum's tasks and their order to its value.
The pool holds mutations of the best curricula so far and some random ones, so nothing is listed.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse, stats

from jaxcur.search.algorithms.gaussian_process import GaussianProcess
from jaxcur.search.algorithms.problem import Problem
from jaxcur.search.algorithms.selection import mutants, thompson_choices
from jaxcur.search.space import Curriculum, Space

# Chosen on the bundled tables.
_FIRST_BATCH = 10
_BATCH = 5
_MUTANTS = 500  # Each is also mutated a second time.
_RANDOM_CANDIDATES = 200
_SPREAD = 0.5  # Of the posterior: below 1, the search exploits more.

# The prior standard deviation of a kind of feature's weights, where it is not 1.
_SCALES = {"first": 0.7, "last": 1.5, "next_to_last": 0.7}
_NOISE_SHARES = (0.03, 0.1, 0.3, 1.0)
_MOST_POINTS = 1000  # Fitting is cubic in the curricula, so a long search keeps its best.


def surrogate_search(problem: Problem) -> None:
    """Evaluates batches that Thompson sampling picks, until the budget is spent."""
    rng = np.random.default_rng(problem.rng.getrandbits(64))
    problem.evaluate(problem.sample(_FIRST_BATCH, canonical=True))
    while pool := _pool(problem):
        # Batches grow in a long search, so that the model's cost stays a small share.
        size = min(max(_BATCH, len(problem.values) // 15), len(pool))
        weights = sample_weights(problem.values, problem.space, size, _SPREAD, rng)
        scores = features(pool, problem.space) @ weights
        problem.evaluate([pool[index] for index in thompson_choices(scores)])


def _pool(problem: Problem) -> list[Curriculum]:
    """Returns candidates that would each leave an agent not seen so far."""
    nearby = mutants(problem, problem.ranked(), once=_MUTANTS, twice=_MUTANTS)
    canonical = map(problem.canonical, dict.fromkeys(nearby))
    pool = [*canonical, *problem.sample(_RANDOM_CANDIDATES, canonical=True)]
    return [curriculum for curriculum in dict.fromkeys(pool) if curriculum not in problem.values]


def features(curricula: Sequence[Curriculum], space: Space) -> sparse.csr_array:
    """Returns a row of scaled indicators for each curriculum."""
    number = {task: index for index, task in enumerate(space.names)}
    n = len(space.names)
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
    curricula = list(values)
    targets = _targets(np.array(list(values.values())))
    best = np.argsort(-targets, kind="stable")[:_MOST_POINTS]
    inputs = features([curricula[index] for index in best], space)
    targets = targets[best] - targets[best].mean()
    process = GaussianProcess(
        inputs, targets, np.ones(len(targets)), noise_shares=_NOISE_SHARES, least_variance=1e-9
    )
    return process.mean_weights + spread * process.weight_deviations(count, rng)


def _targets(values: np.ndarray) -> np.ndarray:
    """Returns what the model is fitted to: minus the logarithm of each value's rank.

    Ranks cope with -∞, NaN and ties. The logarithm makes the model fit the best curricula most
    closely.
    """
    ranks = stats.rankdata(-np.where(np.isnan(values), -np.inf, values))
    return -np.log(ranks)
