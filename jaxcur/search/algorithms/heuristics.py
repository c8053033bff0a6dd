"""General-purpose searches, each of which runs until its budget of curricula is spent."""

import collections
import itertools
import math
import warnings
from typing import TYPE_CHECKING

from jaxcur.errors import import_extra
from jaxcur.search.algorithms.problem import Problem
from jaxcur.search.space import Curriculum

if TYPE_CHECKING:
    from optuna import Trial

_RANDOM_BATCH = 100

_TABU_MEMORY = 30  # In moves.

_POPULATION = 20
_MUTATION_RATE = 0.5

_ANTS = 10
_PERSISTENCE = 0.8  # The share of the pheromone that is left after a generation.
_GAIN_BONUS = 2.0  # Multiplies the appeal of a stage that is known to help.

_TPE_BATCH = 10
# The defaults of Optuna 5. Those of Optuna 4 differ.
_TPE_OPTIONS = {
    "multivariate": True,
    "constant_liar": True,
    "n_startup_trials": 10,
    "n_ei_candidates": 24,
}


def random_search(problem: Problem) -> None:
    """Random search: uniform over all curricula, without repeats."""
    while batch := problem.sample(_RANDOM_BATCH):
        problem.evaluate(batch)


def hts_cr(problem: Problem) -> None:
    """HTS-CR (Foglino, Christakou, Luna Gutierrez and Leonetti, IJCAI 2019), with single tasks too.

    Pairs show which tasks make good starts and ends. Longer curricula come from ever more of the
    best starts and ends.
    """
    space = problem.space
    singles = space.extensions(())
    problem.evaluate(singles)
    pairs = [pair for single in singles for pair in space.extensions(single)]
    problem.evaluate(pairs)
    head_score: collections.Counter[str] = collections.Counter()
    tail_score: collections.Counter[str] = collections.Counter()
    for rank, (head, tail) in enumerate(problem.ranked(pairs)):
        head_score[head] += rank
        tail_score[tail] += rank
    heads = sorted(problem.tasks, key=head_score.__getitem__)
    tails = sorted(problem.tasks, key=tail_score.__getitem__)

    for total in range(3, 2 * len(problem.tasks) + 1):
        best_heads, best_tails = heads[: (total + 1) // 2], tails[: total // 2]
        pool = list(dict.fromkeys(best_heads + best_tails))
        for length in range(3, problem.max_length + 1):
            candidates = (
                (head, *middle, tail)
                for head, tail in itertools.product(best_heads, best_tails)
                if tail in space.next_stages([head])
                for middle in space.continuations((head, tail), length - 2, pool)
            )
            problem.evaluate(itertools.islice(candidates, problem.budget))


def tabu_search(problem: Problem) -> None:
    """Tabu search: moves to the best neighbour that it has not visited lately, even a worse one."""
    recent: collections.deque[Curriculum] = collections.deque(maxlen=_TABU_MEMORY)
    current = problem.sample(1)[0]
    while True:
        recent.append(current)
        neighbours = _neighbours(current, problem)
        stuck = all(neighbour in problem.values for neighbour in neighbours)
        problem.evaluate(neighbours)
        allowed = [neighbour for neighbour in problem.ranked(neighbours) if neighbour not in recent]
        current = allowed[0] if allowed and not stuck else problem.sample(1)[0]


def _neighbours(curriculum: Curriculum, problem: Problem) -> list[Curriculum]:
    """Returns the curricula that tabu search may move to.

    They are the curriculum itself, the curriculum without its last task, the curriculum with a task
    added, and each of these with any two tasks swapped.
    """
    bases = [curriculum, curriculum[:-1], *problem.space.extensions(curriculum)]
    swapped = (
        (*base[:i], base[j], *base[i + 1 : j], base[i], *base[j + 1 :])
        for base in bases
        for i, j in itertools.combinations(range(len(base)), 2)
    )
    # A long curriculum has millions of neighbours. More than the budget are never needed.
    return bases + list(itertools.islice(swapped, 2 * problem.budget))


def genetic_search(problem: Problem) -> None:
    """A genetic algorithm. Fitness goes by rank, because most metrics are negative."""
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


def ant_colony_search(problem: Problem) -> None:
    """An ant colony. Pheromone sits on prefixes, and the ants of a generation step together."""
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


def tpe_search(problem: Problem) -> None:
    """Optuna's tree-structured Parzen estimator, as an outside peer."""
    optuna = import_extra("optuna", "optuna")
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):  # Optuna 4 calls two of them experimental.
            sampler = optuna.samplers.TPESampler(seed=problem.rng.getrandbits(32), **_TPE_OPTIONS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        while True:
            trials = [study.ask() for _ in range(_TPE_BATCH)]
            batch = [_suggest(trial, problem) for trial in trials]
            if all(curriculum in problem.values for curriculum in batch):
                # Repeats are free, so a sampler that has converged would never end.
                problem.evaluate(problem.sample(_TPE_BATCH))
            for trial, value in zip(trials, problem.evaluate(batch), strict=True):
                study.tell(trial, -math.inf if math.isnan(value) else value)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _suggest(trial: "Trial", problem: Problem) -> Curriculum:
    """Asks Optuna for a curriculum, by choosing a task or none for each position.

    If a task is chosen twice and may not repeat, its last position counts.
    """
    options = [None, *problem.tasks]
    chosen = [trial.suggest_categorical(str(i), options) for i in range(problem.max_length)]
    return problem.space.repaired(str(name) for name in reversed(chosen) if name)[::-1]
