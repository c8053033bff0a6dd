"""The searches by name."""

import contextlib
import functools
import pkgutil
from collections.abc import Callable, Sequence

from jaxcur import limits
from jaxcur.errors import InputError, import_extra, keyword
from jaxcur.search.algorithms import paper
from jaxcur.search.algorithms.problem import BudgetSpent, Problem
from jaxcur.search.space import Space
from jaxcur.search.stage import Curriculum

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
AUTO = "auto"  # It alone gives curricula different numbers of trials.
FIXED_TRIALS = (*PAPER, *BUDGETED)
ALGORITHMS = (*FIXED_TRIALS, AUTO)
DEFAULT_BUDGET = 300


def choose(
    algorithm: str | Search, space: Space, width: int | None, budget: int | None
) -> tuple[Search, int | None]:
    """Returns a search and its budget, unless it would be too large."""
    limits.enforce(budget or 0, limits.SEARCH_CURRICULA, "curricula to search", "lower the budget")
    name = "" if callable(algorithm) else keyword("algorithm", algorithm, ALGORITHMS)
    if width is not None and name != "parallel":
        raise InputError("width: only the parallel search has one")
    if name in PAPER and budget is None:
        most = most_tried(name, space, width)
        advice = "lower width or max_length, or set a budget"
        limits.enforce(most, limits.SEARCH_CURRICULA, "curricula to search", advice)
    if name == "surrogate":
        what = "tasks in a curriculum for the surrogate, whose work grows with their square,"
        limits.enforce(space.longest, limits.SURROGATE_LENGTH, what, "set max_length")
    search = algorithm if callable(algorithm) else search_named(name, width)
    return search, budget if name in (*PAPER, AUTO) else budget or DEFAULT_BUDGET


def is_auto(search: Search) -> bool:
    return getattr(search, "__module__", "") == "jaxcur.search.algorithms.auto"


def auto_curricula(space: Space) -> int:
    """By default, `auto` spends what so many curricula cost at the usual number of trials."""
    return min(100, space.size)


def extends(algorithm: str | Search) -> bool:
    """Whether it is one of the paper's, which only ever extend what they have trained."""
    return not callable(algorithm) and keyword("algorithm", algorithm, ALGORITHMS) in PAPER


def most_tried(algorithm: str | Search, space: Space, width: int | None) -> int:
    """Without regard to a budget."""
    if not extends(algorithm):
        return space.size
    is_parallel = keyword("algorithm", str(algorithm), PAPER) == "parallel"
    return paper.count_tried(space, width if is_parallel else 1)


def search_named(name: str, width: int | None = None) -> Search:
    name = keyword("algorithm", name, ALGORITHMS)
    if name == "tpe":
        import_extra("optuna", "optuna")
    if name == AUTO:
        return pkgutil.resolve_name("jaxcur.search.algorithms.auto:auto_search")
    if name in BUDGETED:
        return pkgutil.resolve_name(f"jaxcur.search.algorithms.{BUDGETED[name]}")
    return functools.partial(_run_paper_search, name, width)


def _run_paper_search(name: str, width: int | None, problem: Problem) -> None:
    search: Callable[..., object] = PAPER[name]
    search(problem.evaluate, problem.space, problem.max_length, *([] if width is None else [width]))


def run_search(search: Search, problem: Problem) -> None:
    """Runs a search until it returns or spends its budget. The empty curriculum always competes."""
    with contextlib.suppress(BudgetSpent):
        if not is_auto(search):
            problem.evaluate([(), *_first_round(search, problem)])
        search(problem)


def _first_round(search: Search, problem: Problem) -> Sequence[Curriculum]:
    """What a search is sure to try next. Beside the empty curriculum, it keeps more cores busy."""
    is_paper = getattr(search, "func", None) is _run_paper_search
    may_end_sooner = problem.step_budget or problem.seconds
    return paper.generate_candidates([()], problem.space) if is_paper and not may_end_sooner else ()
