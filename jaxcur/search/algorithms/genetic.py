"""A genetic algorithm. Fitness goes by rank, because most metrics are negative."""

from jaxcur.search.algorithms.problem import Problem
from jaxcur.search.stage import Curriculum

_POPULATION = 20
_MUTATION_RATE = 0.5


def genetic_search(problem: Problem) -> None:
    population: list[Curriculum] = []
    children = problem.sample(_POPULATION)
    while children:
        problem.evaluate(children)
        population = problem.ranked(population + children)[:_POPULATION]
        offspring = [_child(population, problem) for _ in range(_POPULATION)]
        # Random newcomers help a population that breeds nothing new.
        children = [c for c in offspring if c not in problem.values] or problem.sample(_POPULATION)


def _child(population: list[Curriculum], problem: Problem) -> Curriculum:
    rng = problem.rng
    mother, father = rng.choices(population, weights=range(len(population), 0, -1), k=2)
    genes = mother[: rng.randint(0, len(mother))] + father[rng.randint(0, len(father)) :]
    child = problem.space.repaired(genes)
    return problem.mutate(child) if rng.random() < _MUTATION_RATE else child
