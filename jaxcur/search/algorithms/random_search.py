"""Random search: uniform over all curricula, without repeats."""

from jaxcur.search.algorithms.problem import Problem

_BATCH = 100


def random_search(problem: Problem) -> None:
    while batch := problem.sample(_BATCH):
        problem.evaluate(batch)
