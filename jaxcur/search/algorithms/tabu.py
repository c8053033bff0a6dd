"""Tabu search: moves to the best neighbour that it has not visited lately, even a worse one."""

import collections
import itertools

from jaxcur.search.algorithms.problem import Problem
from jaxcur.search.stage import Curriculum

_MEMORY = 30


def tabu_search(problem: Problem) -> None:
    recent: collections.deque[Curriculum] = collections.deque(maxlen=_MEMORY)
    current = problem.sample(1)[0]
    while True:
        recent.append(current)
        neighbours = _neighbours(current, problem)
        stuck = all(neighbour in problem.values for neighbour in neighbours)
        problem.evaluate(neighbours)
        allowed = [neighbour for neighbour in problem.ranked(neighbours) if neighbour not in recent]
        current = allowed[0] if allowed and not stuck else problem.sample(1)[0]


def _neighbours(curriculum: Curriculum, problem: Problem) -> list[Curriculum]:
    """The curriculum, one shorter and one longer, each also with any two tasks swapped."""
    bases = [curriculum, curriculum[:-1], *problem.space.extensions(curriculum)]
    swapped = (
        (*base[:i], base[j], *base[i + 1 : j], base[i], *base[j + 1 :])
        for base in bases
        for i, j in itertools.combinations(range(len(base)), 2)
    )
    # A long curriculum has millions of neighbours. More than the budget are never needed.
    return bases + list(itertools.islice(swapped, 2 * problem.budget))
