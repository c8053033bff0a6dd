"""An ant colony. Pheromone sits on prefixes, and the ants of a generation step together."""

import collections

from jaxcur.search.algorithms.problem import Problem
from jaxcur.search.stage import Curriculum

_ANTS = 10
_PERSISTENCE = 0.8
_GAIN_BONUS = 2.0


def ant_colony_search(problem: Problem) -> None:
    pheromone: dict[Curriculum, float] = collections.defaultdict(float)
    while True:
        seen = len(problem.values)
        walks: list[Curriculum] = [()] * _ANTS
        for _ in range(problem.space.longest):
            walks = [_extend(walk, pheromone, problem) for walk in walks]
            problem.evaluate(walks)
        if len(problem.values) == seen:
            problem.evaluate(problem.sample(_ANTS))
        for prefix in pheromone:
            pheromone[prefix] *= _PERSISTENCE
        bests = [problem.ranked(_prefixes(walk))[0] for walk in walks]
        for rank, best in enumerate(problem.ranked(bests), 1):
            for prefix in _prefixes(best):
                pheromone[prefix] += len(problem.tasks) / rank


def _prefixes(curriculum: Curriculum) -> list[Curriculum]:
    return [curriculum[:length] for length in range(len(curriculum) + 1)]


def _extend(walk: Curriculum, pheromone: dict[Curriculum, float], problem: Problem) -> Curriculum:
    def appeal(option: Curriculum) -> float:
        # The sign of a known gain counts, not its size: values have no common scale.
        gains = option in problem.values and problem.values[option] > problem.values[walk]
        return (1 + pheromone.get(option, 0)) * (_GAIN_BONUS if gains else 1)

    options = problem.space.extensions(walk) or [walk]  # Mixtures can leave no task unused.
    return problem.rng.choices(options, weights=list(map(appeal, options)))[0]
