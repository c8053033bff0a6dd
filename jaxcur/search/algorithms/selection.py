"""Ways to propose curricula and to choose among them, which several searches share."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from jaxcur.search.algorithms.problem import Problem
from jaxcur.search.space import Curriculum, Space

FINALISTS = 16  # The most curricula in a race.
_PARENTS = 20


def draw_parents(problem: Problem, ranked: Sequence[Curriculum], count: int) -> list[Curriculum]:
    """Draws from the best of the `ranked` curricula, each with a chance of one over its rank."""
    parents = ranked[:_PARENTS] or [()]
    odds = [1 / rank for rank in range(1, len(parents) + 1)]
    return problem.rng.choices(parents, odds, k=count)


def mutants(
    problem: Problem, ranked: Sequence[Curriculum], *, once: int, twice: int
) -> list[Curriculum]:
    """Returns `once` mutations of good curricula, and a further mutation of `twice` of those."""
    children = [problem.mutate(parent) for parent in draw_parents(problem, ranked, once)]
    return children + [problem.mutate(child) for child in children[:twice]]


def thompson_choices(draws: np.ndarray) -> list[int]:
    """Chooses a batch by Thompson sampling: each draw picks its best candidate that is left.

    Args:
      draws: [candidates, draws] values drawn from a posterior.

    Returns:
      The index of a different candidate for each draw, as long as there are candidates.
    """
    chosen: list[int] = []
    for draw in draws.T[: len(draws)].copy():
        draw[chosen] = -np.inf
        chosen.append(int(draw.argmax()))
    return chosen


def successive_halving(
    places: int,
    rounds: int,
    ranking: Callable[[], Sequence[Curriculum]],
    play_round: Callable[[Sequence[Curriculum], int], None],
) -> None:
    """Gives more trials to a field of curricula that is halved after each round.

    Args:
      places: The size of the first round's field.
      rounds: How many rounds to play.
      ranking: Returns the curricula that may enter the next round, best first.
      play_round: Takes the field and the number of rounds left, this one included.
    """
    for rounds_left in range(rounds, 0, -1):
        field = ranking()[:places]
        play_round(field, rounds_left)
        places = (len(field) + 1) // 2


def race(
    evaluate: Callable[[list[Curriculum], range], Iterable[float]],
    finalists: Sequence[Curriculum],
    space: Space,
    first_trials: int,
) -> Curriculum:
    """Tells the truly best of a few curricula from the luckiest, by successive halving.

    Args:
      evaluate: Returns the mean values of some curricula on a range of trials.
      finalists: The curricula that enter.
      space: Decides ties.
      first_trials: The trials of the first round. Each later round has twice as many new ones.
    """
    totals = dict.fromkeys(finalists, 0.0)
    ranking = list(totals)
    trials = range(first_trials)

    def play_round(field: Sequence[Curriculum], rounds_left: int) -> None:
        nonlocal ranking, trials
        for curriculum, value in zip(field, evaluate(list(field), trials), strict=True):
            totals[curriculum] += value * len(trials)
        ranking = space.ranked({curriculum: totals[curriculum] for curriculum in field})
        trials = range(trials.stop, trials.stop + 2 * len(trials))

    rounds = (len(totals) - 1).bit_length()  # The halvings that leave one curriculum.
    successive_halving(len(totals), rounds, lambda: ranking, play_round)
    return ranking[0]
