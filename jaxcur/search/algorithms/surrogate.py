"""Surrogate search: Thompson sampling from a model of the value, over a pool of candidates.

The pool holds mutations of the best curricula so far and some random ones, so nothing is listed.
"""

import numpy as np

from jaxcur.search.algorithms.problem import Problem
from jaxcur.search.algorithms.value_model import features, sample_weights
from jaxcur.search.stage import Curriculum

# Chosen on the bundled tables.
_FIRST_BATCH = 10
_BATCH = 5
_PARENTS = 20
_MUTANTS = 1000
_RANDOM_CANDIDATES = 200
_SPREAD = 0.5  # Of the posterior: below 1, the search exploits more.


def surrogate_search(problem: Problem) -> None:
    rng = np.random.default_rng(problem.rng.getrandbits(64))
    problem.evaluate(problem.sample(_FIRST_BATCH, canonical=True))
    while pool := _pool(problem):
        # Batches grow in a long search, so that the model's cost stays a small share.
        size = min(max(_BATCH, len(problem.values) // 15), len(pool))
        weights = sample_weights(problem.values, problem.space, size, _SPREAD, rng)
        scores = features(pool, problem.space) @ weights
        chosen: list[int] = []
        for draw in scores.T:
            draw[chosen] = -np.inf
            chosen.append(int(draw.argmax()))
        problem.evaluate([pool[index] for index in chosen])


def _pool(problem: Problem) -> list[Curriculum]:
    """Returns candidates that would each leave an agent not seen so far."""
    parents = problem.ranked()[:_PARENTS]
    odds = [1 / rank for rank in range(1, len(parents) + 1)]
    mutants = list(map(problem.mutate, problem.rng.choices(parents, odds, k=_MUTANTS // 2)))
    mutants += map(problem.mutate, tuple(mutants))
    canonical = map(problem.canonical, dict.fromkeys(mutants))
    pool = [*canonical, *problem.sample(_RANDOM_CANDIDATES, canonical=True)]
    return [curriculum for curriculum in dict.fromkeys(pool) if curriculum not in problem.values]
