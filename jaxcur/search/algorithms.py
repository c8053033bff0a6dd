"""The searches by name."""

import contextlib
import functools
import pkgutil
from collections.abc import Callable

from jaxcur import limits
from jaxcur.errors import import_extra, keyword
from jaxcur.search import paper
from jaxcur.search.problem import BudgetSpent, Problem

Search = Callable[[Problem], object]

PAPER = {
    "greedy": paper.greedy_search,
    "depth": paper.depth_search,
    "parallel": paper.parallel_search,
}
# These run until their budget is spent. They are imported on demand: SciPy is slow to load.
BUDGETED = {
    "random": "random_search:random_search",
    "hts_cr": "hts_cr:hts_cr",
    "tabu": "tabu:tabu_search",
    "genetic": "genetic:genetic_search",
    "ant_colony": "ant_colony:ant_colony_search",
    "tpe": "tpe:tpe_search",
    "surrogate": "surrogate:surrogate_search",
}
ALGORITHMS = (*PAPER, *BUDGETED)
DEFAULT_BUDGET = 300


def check_size(name: str, tasks: int, max_length: int, width: int | None) -> None:
    """Refuses a search without a budget that would evaluate too many curricula."""
    beam = (width or tasks) if name == "parallel" else 1
    most = paper.parallel_evaluations(tasks, max_length, beam)
    advice = "lower width or max_length, or set a budget"
    limits.enforce(most, limits.SEARCH_CURRICULA, "curricula to search", advice)


def search_named(name: str, width: int | None = None) -> Search:
    name = keyword("algorithm", name, ALGORITHMS)
    if name == "tpe":
        import_extra("optuna", "optuna")
    if name in BUDGETED:
        return pkgutil.resolve_name(f"jaxcur.search.{BUDGETED[name]}")
    return functools.partial(_run_paper_search, name, width)


def _run_paper_search(name: str, width: int | None, problem: Problem) -> None:
    search: Callable[..., object] = PAPER[name]
    search(problem.evaluate, problem.tasks, problem.max_length, *([] if width is None else [width]))


def run_search(search: Search, problem: Problem) -> None:
    """Runs a search until it returns or spends its budget. The empty curriculum always competes."""
    with contextlib.suppress(BudgetSpent):
        problem.evaluate([()])
        search(problem)
