"""Scores a search's choice on trials that it never saw. A rank on its own trials flatters it."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxcur.errors import InputError
from jaxcur.search.algorithms.searches import Search, run_search, search_named
from jaxcur.search.report.true_values import Scores
from jaxcur.search.results.table import Table
from jaxcur.search.stage import Curriculum

_SEEN = 5 / 11  # Of a table's trials: 50 of 110.
_USUAL_TRIALS = 10
_REFERENCE_SEEDS = 3


def score_searches(
    table: Table,
    metric: str,
    *,
    searches: Mapping[str, Search],
    seeds: int,
    budget: int,
    shares: Sequence[float],
) -> list[Scores]:
    """Each seed splits the table's trials anew."""
    if table.info.trials < 2:
        raise InputError(f"{table.info.name}: a table needs 2 or more trials to hold some back")
    outcomes: dict[str, list[list[tuple[float, int]]]] = {name: [] for name in searches}
    reference = np.mean([_reference(table, metric, budget, s) for s in range(_REFERENCE_SEEDS)])
    tops = []
    limits = [max(1, round(share * reference)) for share in shares]
    for seed in range(seeds):
        seen, unseen = _split(table, seed)
        truth = unseen.all_values(metric)
        median = np.nanmedian(truth[table.distinct()])
        tops.append(unseen.values([seen.best(metric)[0]], metric)[0] - median)
        for name, search in searches.items():
            choices = _choices(seen, metric, search, seed, limits)
            outcomes[name].append([(unseen.values([c], metric)[0] - median, n) for c, n in choices])
    if not 0 < (scale := np.mean(tops)) < np.inf:
        raise InputError(
            f"{table.info.name}: for {metric}, even an exhaustive search has no finite gain "
            "over the median, so scores have no scale"
        )
    split = {name: np.moveaxis(np.array(each), -1, 0) for name, each in outcomes.items()}
    return [
        Scores(table.info.name, metric, n, gains / scale, steps)
        for n, (gains, steps) in split.items()
    ]


def _split(table: Table, seed: int) -> tuple[Table, Table]:
    order = np.random.default_rng(seed).permutation(table.info.trials).tolist()
    count = max(1, round(_SEEN * len(order)))
    return table.of_trials(order[:count]), table.of_trials(order[count:])


def _usual(seen: Table) -> Table:
    return seen.of_trials(range(min(_USUAL_TRIALS, seen.info.trials)))


def _reference(table: Table, metric: str, budget: int, seed: int) -> int:
    problem = _usual(_split(table, seed)[0]).problem(metric, budget=budget, seed=seed)
    run_search(search_named("surrogate"), problem)
    return problem.steps


def _choices(
    seen: Table, metric: str, search: Search, seed: int, limits: Sequence[int]
) -> list[tuple[Curriculum, int]]:
    """Returns the choice within each limit, and the steps spent on it."""
    if search.allocates_trials:  # It plans for its budget, so each needs a search of its own.
        problems = [seen.problem(metric, seed=seed, step_budget=limit) for limit in limits]
        return [(run_search(search, problem).curriculum, problem.steps) for problem in problems]
    problem = _usual(seen).problem(metric, seed=seed, step_budget=max(limits))
    run_search(search, problem)
    spent, tried = [step.steps for step in problem.history], list(problem.values)
    counts = np.maximum(1, np.searchsorted(spent, limits, "right"))
    return [(problem.ranked(tried[:count])[0], spent[count - 1]) for count in counts]
