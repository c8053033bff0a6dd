"""The paper's Algorithms 1 to 4.

Each search takes a function from a list of curricula to their values, the source tasks and the
maximum length, and returns the best curriculum that it saw.
"""

import math
from collections.abc import Iterable, Sequence

from jaxcur.search.algorithms.problem import Evaluate
from jaxcur.search.space import Curriculum, Space
from jaxcur.validation import Count, checked

Tasks = Sequence[str] | Space


def greedy_search(evaluate: Evaluate, tasks: Tasks, max_length: int) -> Curriculum:
    """Algorithm 1: extends the best curriculum until a round is worse.

    Args:
      evaluate: Returns the value of each curriculum in a list. Greater is better.
      tasks: The source tasks' names, which the paper calls T.
      max_length: The most tasks in a curriculum, which the paper calls L.

    Returns:
      The best curriculum that was evaluated, as a tuple of names. It may be the empty one.
    """
    space = Space.of(tasks, max_length)
    best: Curriculum = ()
    seen = _values(evaluate, [best])
    while candidates := generate_candidates([best], space):
        values = _values(evaluate, candidates)
        seen |= values
        leader = space.ranked(values)[0]
        if values[leader] < seen[best] or math.isnan(values[leader]):
            break
        best = leader
    return space.ranked(seen)[0]


def generate_candidates(seeds: Iterable[Curriculum], space: Space) -> list[Curriculum]:
    """Algorithm 2: returns each seed, extended by each task that it lacks."""
    return [candidate for seed in seeds for candidate in space.extensions(seed)]


def depth_search(evaluate: Evaluate, tasks: Tasks, max_length: int) -> Curriculum:
    """Algorithm 3: extends each round's best curriculum up to the maximum length.

    Args:
      evaluate: Returns the value of each curriculum in a list. Greater is better.
      tasks: The source tasks' names, which the paper calls T.
      max_length: The most tasks in a curriculum, which the paper calls L.

    Returns:
      The best curriculum that was evaluated, as a tuple of names. It may be the empty one.
    """
    space = Space.of(tasks, max_length)
    leader: Curriculum = ()
    seen = _values(evaluate, [leader])
    while candidates := generate_candidates([leader], space):
        values = _values(evaluate, candidates)
        seen |= values
        leader = space.ranked(values)[0]
    return space.ranked(seen)[0]


@checked
def parallel_search(
    evaluate: Evaluate, tasks: Tasks, max_length: int, width: Count | None = None
) -> Curriculum:
    """Algorithm 4: extends each round's best `width` curricula up to the maximum length.

    Args:
      evaluate: Returns the value of each curriculum in a list. Greater is better.
      tasks: The source tasks' names, which the paper calls T.
      max_length: The most tasks in a curriculum, which the paper calls L.
      width: The paper's M. By default, the number of tasks.

    Returns:
      The best curriculum that was evaluated, as a tuple of names. It may be the empty one.

    Raises:
      InputError: If `width` is not a positive integer.
    """
    space = Space.of(tasks, max_length)
    seeds: list[Curriculum] = [()]
    seen = _values(evaluate, seeds)
    while candidates := generate_candidates(seeds, space):
        values = _values(evaluate, candidates)
        seen |= values
        seeds = space.ranked(values, most=width or len(space.tasks))
    return space.ranked(seen, most=1)[0]


def count_tried(space: Space, width: int | None = None) -> int:
    """Returns how many curricula Algorithm 4 evaluates. At width 1 it is Algorithm 3."""
    seeds = [min(width or len(space.tasks), count) for count in space.counts[:-1]]
    return 1 + sum(count * space.branching(length) for length, count in enumerate(seeds))


def _values(evaluate: Evaluate, curricula: list[Curriculum]) -> dict[Curriculum, float]:
    return dict(zip(curricula, map(float, evaluate(curricula)), strict=True))
