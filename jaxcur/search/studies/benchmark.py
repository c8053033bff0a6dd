"""Benchmarks searches against each other on tables."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
from pydantic import Field

from jaxcur import limits
from jaxcur.errors import InputError, keyword
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.files import output_folder
from jaxcur.parallel.processes import code_stamp, process_pool
from jaxcur.search.algorithms.searches import (
    ALGORITHMS,
    DEFAULT_BUDGET,
    FIXED_TRIALS,
    Search,
    SearchFunction,
    run_search,
    search_named,
)
from jaxcur.search.metrics import ALL_METRICS
from jaxcur.search.report.leaderboard import (
    Scores,
    SearchRanks,
    TrueValues,
    leaderboard,
    write_comparison,
)
from jaxcur.search.results.lookup_table import Table
from jaxcur.search.space import Curriculum
from jaxcur.search.store_tools import load_table
from jaxcur.text import plain
from jaxcur.validation import Count, Number, checked

_Done = TypeVar("_Done")
BUILT_IN = tuple(name for name in FIXED_TRIALS if name != "tpe")

_SEEN = 5 / 11  # Of a table's trials: 50 of 110.
_USUAL_TRIALS = 10
_REFERENCE_SEEDS = 3


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of `compare`. It prints as the leaderboard.

    Attributes:
      standings: An entry for each table, metric and search.
    """

    standings: list[SearchRanks]

    def __str__(self) -> str:
        board = leaderboard(self.standings)
        return f"{board.title}\n{plain(board.header, board.rows)}"


class _Entry(NamedTuple):
    table: Table
    metric: str
    name: str
    search: Search
    seeds: int
    budget: int


@checked
def compare(
    searches: Iterable[str | SearchFunction] = BUILT_IN,
    *,
    tables: Iterable[Table | str | os.PathLike[str]] = PAPER_SIZED,
    metrics: Iterable[str] = ("jumpstart", "regret"),
    budget: Count = DEFAULT_BUDGET,
    seeds: Count = 30,
    out: str | os.PathLike[str] | None = None,
    workers: Count = 1,
    progress: Callable[[float], object] | None = None,
    view: str = "rank",
    shares: Annotated[Sequence[Annotated[Number, Field(gt=0)]], Field(min_length=1)] = (
        0.1,
        0.2,
        0.5,
    ),
) -> Any:
    """Runs each search with many seeds, on each table and for each metric. Nothing is trained.

    Args:
      searches: Names, or functions of a `Problem`.
      tables: Tables, or their names or paths. By default, the four bundled ones.
      metrics: The names of the metrics to search by.
      budget: The most curricula that each search may evaluate.
      seeds: How often each random search runs.
      out: A folder for the leaderboard and the plot.
      workers: How many processes run the searches.
      progress: Called with each further share of the work done.
      view: "rank" on the search's own trials against evaluations, or "value" on unseen trials
        against steps.
      shares: For "value": of the steps that the surrogate takes for `budget` curricula.

    Returns:
      A result that prints as the leaderboard. Its `standings` have one entry for each table, metric
      and search.

    Raises:
      InputError: If a name is unknown, or `auto` is compared by rank.
    """
    limits.enforce(workers, limits.WORKERS, "workers", "use fewer")
    limits.enforce(
        budget * seeds,
        limits.SEARCH_CURRICULA,
        "evaluations over all seeds",
        "lower budget or seeds",
    )
    named = _named(searches)
    loaded = [table if isinstance(table, Table) else load_table(table) for table in tables]
    cases = list(
        itertools.product(loaded, [keyword("metric", name, ALL_METRICS) for name in metrics])
    )
    if not cases or not named:
        raise InputError("a comparison needs a search, a table and a metric")
    for table, metric in cases:
        table.weights(metric)
    by_value = keyword("view", view, ["rank", "value"]) == "value"
    if not by_value and any(search.allocates_trials for search in named.values()):
        raise InputError(
            "the search auto gives curricula different numbers of trials, so its choice has no "
            "rank; use the view 'value'"
        )
    folder = output_folder(out) if out else None
    if by_value:
        score = functools.partial(
            score_searches, searches=named, seeds=seeds, budget=budget, shares=shares
        )
        found = TrueValues(
            shares, [s for of_case in _map(score, cases, workers, progress) for s in of_case]
        )
        if folder:
            found.write(folder)
        return found
    entries = [
        # The paper's searches draw no random numbers.
        _Entry(table, metric, name, search, 1 if search.is_from_paper else seeds, budget)
        for table, metric in cases
        for name, search in named.items()
    ]
    standings = _map(_run, [(entry,) for entry in entries], workers, progress)
    if folder:
        write_comparison(standings, folder)
    return Comparison(standings)


def _named(searches: Iterable[str | SearchFunction]) -> Mapping[str, Search]:
    named: dict[str, Search] = {}
    for search in searches:
        if callable(search):
            name = getattr(search, "__name__", type(search).__name__)
            while name in named or name in ALGORITHMS:
                name += "'"
            named[name] = Search(search)
        else:
            name = keyword("algorithm", search, ALGORITHMS)
            named[name] = search_named(name)
    return named


def _map(
    function: Callable[..., _Done],
    rows: Sequence[Sequence[object]],
    workers: int,
    progress: Callable[[float], object] | None,
) -> list[_Done]:
    apply: Any = map if workers == 1 else process_pool(workers, code_stamp()).map
    results = []
    for result in apply(function, *zip(*rows, strict=True)):
        results.append(result)
        if progress:
            progress(1 / len(rows))
    return results


def _run(entry: _Entry) -> SearchRanks:
    table, metric, name, search, seeds, budget = entry
    descending = np.sort(-table.all_values(metric))
    ranks = []
    steps = []
    tried = []
    for seed in range(seeds):
        problem = table.problem(metric, budget=budget, seed=seed)
        run_search(search, problem)
        _, spent, best = np.array(problem.history).T
        # A search that stops early keeps its last rank.
        rest = 0, budget - len(best)
        ranks.append(np.pad(1 + np.searchsorted(descending, -best), rest, mode="edge"))
        steps.append(np.pad(spent, rest, mode="edge"))
        tried.append(len(best))
    case = table.info.name, metric, name
    return SearchRanks(*case, np.array(ranks), np.array(steps), np.array(tried))


def score_searches(
    table: Table,
    metric: str,
    *,
    searches: Mapping[str, Search],
    seeds: int,
    budget: int,
    shares: Sequence[float],
) -> list[Scores]:
    """Scores each search's choice on trials that it never saw. Each seed splits the trials anew.

    A rank on a search's own trials flatters the search.
    """
    if table.info.trials < 2:
        raise InputError(f"{table.info.name}: a table needs 2 or more trials to hold some back")
    outcomes: dict[str, list[list[tuple[float, int]]]] = {name: [] for name in searches}
    reference = np.mean([_reference(table, metric, budget, s) for s in range(_REFERENCE_SEEDS)])
    tops = []
    step_limits = [max(1, round(share * reference)) for share in shares]
    for seed in range(seeds):
        seen, unseen = _split(table, seed)
        truth = unseen.all_values(metric)
        median = np.nanmedian(truth[table.distinct()])
        tops.append(unseen.values([seen.best(metric)[0]], metric)[0] - median)
        for name, search in searches.items():
            choices = _choices(seen, metric, search, seed, step_limits)
            outcomes[name].append([(unseen.values([c], metric)[0] - median, n) for c, n in choices])
    if not 0 < (scale := np.mean(tops)) < np.inf:
        raise InputError(
            f"{table.info.name}: for {metric}, even an exhaustive search has no finite gain "
            "over the median, so scores have no scale"
        )
    split = {name: np.moveaxis(np.array(by_seed), -1, 0) for name, by_seed in outcomes.items()}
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
    seen: Table, metric: str, search: Search, seed: int, step_limits: Sequence[int]
) -> list[tuple[Curriculum, int]]:
    """Returns the choice within each limit, and the steps spent on it."""
    if search.allocates_trials:  # It plans for its budget, so each needs a search of its own.
        problems = [seen.problem(metric, seed=seed, step_budget=limit) for limit in step_limits]
        return [(run_search(search, problem).curriculum, problem.steps) for problem in problems]
    problem = _usual(seen).problem(metric, seed=seed, step_budget=max(step_limits))
    run_search(search, problem)
    spent = [step.steps for step in problem.history]
    tried = list(problem.values)
    counts = np.maximum(1, np.searchsorted(spent, step_limits, "right"))
    return [(problem.ranked(tried[:count])[0], spent[count - 1]) for count in counts]
