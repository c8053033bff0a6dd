"""Benchmarks searches against each other on tables."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcur import limits
from jaxcur.errors import InputError, keyword
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.experiments.tables import load_table
from jaxcur.processes import code_stamp, process_pool
from jaxcur.report.leaderboard import Standing, leaderboard, write_comparison
from jaxcur.report.output import output_folder, plain
from jaxcur.results.result import METRICS
from jaxcur.results.table import Table
from jaxcur.search.algorithms import (
    ALGORITHMS,
    DEFAULT_BUDGET,
    PAPER,
    Search,
    run_search,
    search_named,
)
from jaxcur.validation import Count, checked

BUILT_IN = tuple(name for name in ALGORITHMS if name != "tpe")


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Prints as the leaderboard."""

    standings: list[Standing]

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
    searches: Iterable[str | Search] = BUILT_IN,
    *,
    tables: Iterable[Table | str | os.PathLike[str]] = PAPER_SIZED,
    metrics: Iterable[str] = ("jumpstart", "regret"),
    budget: Count = DEFAULT_BUDGET,
    seeds: Count = 30,
    out: str | os.PathLike[str] | None = None,
    workers: Count = 1,
    progress: Callable[[float], object] | None = None,
) -> Comparison:
    """Runs each search with many seeds, on each table and for each metric.

    Args:
      searches: Names, or functions of a `Problem`.
      out: A folder for the leaderboard and the plot.
      workers: How many processes run the searches.
      progress: Called with each further share of the work done.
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
    cases = list(itertools.product(loaded, [keyword("metric", name, METRICS) for name in metrics]))
    if not cases or not named:
        raise InputError("a comparison needs a search, a table and a metric")
    for table, metric in cases:
        table.weights(metric)
    folder = output_folder(out) if out else None
    entries = [
        # The paper's searches draw no random numbers.
        _Entry(table, metric, name, search, 1 if name in PAPER else seeds, budget)
        for table, metric in cases
        for name, search in named.items()
    ]
    standings = []
    for standing in _map(entries, workers):
        standings.append(standing)
        if progress:
            progress(1 / len(entries))
    if folder:
        write_comparison(standings, folder)
    return Comparison(standings)


def _named(searches: Iterable[str | Search]) -> Mapping[str, Search]:
    named: dict[str, Search] = {}
    for search in searches:
        if callable(search):
            name = getattr(search, "__name__", type(search).__name__)
            while name in named or name in ALGORITHMS:
                name += "'"
            named[name] = search
        else:
            name = keyword("algorithm", search, ALGORITHMS)
            named[name] = search_named(name)
    return named


def _map(entries: Sequence[_Entry], workers: int) -> Iterable[Standing]:
    if workers == 1:
        return map(_run, entries)
    return process_pool(workers, code_stamp()).map(_run, entries)


def _run(entry: _Entry) -> Standing:
    table, metric, name, search, seeds, budget = entry
    descending = np.sort(-table.all_values(metric))
    ranks, steps, tried = [], [], []
    for seed in range(seeds):
        problem = table.problem(metric, budget=budget, seed=seed)
        run_search(search, problem)
        _, spent, best = np.array(problem.history).T
        # A search that stops early keeps its last rank.
        rest = 0, budget - len(best)
        ranks.append(np.pad(1 + np.searchsorted(descending, -best), rest, mode="edge"))
        steps.append(np.pad(spent, rest, mode="edge"))
        tried.append(len(best))
    case = table.outline.name, metric, name
    return Standing(*case, np.array(ranks), np.array(steps), np.array(tried))
