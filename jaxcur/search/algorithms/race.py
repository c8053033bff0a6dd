"""Successive halving, to tell the truly best of a few curricula from the luckiest."""

from collections.abc import Callable, Iterable, Sequence

from jaxcur.search.space import Space
from jaxcur.search.stage import Curriculum

FINALISTS = 16


def race(
    evaluate: Callable[[list[Curriculum], range], Iterable[float]],
    finalists: Sequence[Curriculum],
    space: Space,
    first_trials: int,
) -> Curriculum:
    """Halves the field in each round, on twice as many new trials as in the last."""
    totals = dict.fromkeys(finalists, 0.0)
    trials = range(first_trials)
    while len(totals) > 1:
        field = list(totals)
        for curriculum, value in zip(field, evaluate(field, trials), strict=True):
            totals[curriculum] += value * len(trials)
        totals = {c: totals[c] for c in space.ranked(totals)[: (len(totals) + 1) // 2]}
        trials = range(trials.stop, trials.stop + 2 * len(trials))
    return next(iter(totals))
