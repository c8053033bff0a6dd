"""The paper's Algorithms 1 to 4.

Each search takes a function from a list of curricula to their values, the source tasks and the
maximum length, and returns the best curriculum that it saw.
"""

import math
from collections.abc import Iterable, Sequence

from jaxcur.search.space import Curriculum, Evaluate, ranked
from jaxcur.validation import require_count


def greedy_search(evaluate: Evaluate, tasks: Sequence[str], max_length: int) -> Curriculum:
    """Algorithm 1: extends the best curriculum until a round is worse."""
    best: Curriculum = ()
    seen = _values(evaluate, [best])
    for _ in range(min(max_length, len(tasks))):
        values = _values(evaluate, generate_candidates([best], tasks))
        seen |= values
        leader = ranked(values, tasks)[0]
        if values[leader] < seen[best] or math.isnan(values[leader]):
            break
        best = leader
    return ranked(seen, tasks)[0]


def generate_candidates(seeds: Iterable[Curriculum], tasks: Sequence[str]) -> list[Curriculum]:
    """Algorithm 2: each seed with each task that it lacks."""
    return [(*seed, task) for seed in seeds for task in tasks if task not in seed]


def depth_search(evaluate: Evaluate, tasks: Sequence[str], max_length: int) -> Curriculum:
    """Algorithm 3: extends each round's best curriculum up to the maximum length."""
    leader: Curriculum = ()
    seen = _values(evaluate, [leader])
    for _ in range(min(max_length, len(tasks))):
        values = _values(evaluate, generate_candidates([leader], tasks))
        seen |= values
        leader = ranked(values, tasks)[0]
    return ranked(seen, tasks)[0]


def parallel_search(
    evaluate: Evaluate, tasks: Sequence[str], max_length: int, width: int | None = None
) -> Curriculum:
    """Algorithm 4: extends each round's best `width` curricula, by default one for each task."""
    width = max(1, len(tasks)) if width is None else width
    require_count("width", width)
    seeds: list[Curriculum] = [()]
    seen = _values(evaluate, seeds)
    for _ in range(min(max_length, len(tasks))):
        values = _values(evaluate, generate_candidates(seeds, tasks))
        seen |= values
        seeds = ranked(values, tasks)[:width]
    return ranked(seen, tasks)[0]


def parallel_evaluations(tasks: int, max_length: int, width: int) -> int:
    """Returns how many curricula Algorithm 4 evaluates."""
    rounds = (min(width, math.perm(tasks, done)) * (tasks - done) for done in range(max_length))
    return 1 + sum(rounds)


def _values(evaluate: Evaluate, curricula: list[Curriculum]) -> dict[Curriculum, float]:
    return dict(zip(curricula, map(float, evaluate(curricula)), strict=True))
