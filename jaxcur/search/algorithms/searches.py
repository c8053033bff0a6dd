"""The table of searches, with the properties that their callers need to know."""

import contextlib
import dataclasses
import functools
import pkgutil
from collections.abc import Callable
from typing import Any

from jaxcur import limits
from jaxcur.errors import InputError, import_extra, keyword
from jaxcur.search.algorithms import paper
from jaxcur.search.algorithms.problem import Answer, BudgetSpent, Problem
from jaxcur.search.space import Curriculum, Space

SearchFunction = Callable[[Problem], object]
DEFAULT_BUDGET = 300  # In curricula.
_AUTO_CURRICULA = 100


@dataclasses.dataclass(frozen=True)
class Search:
    """A search algorithm and its properties.

    Attributes:
      function: The search, or its place in this package as "module:name". A place is imported when
        the search runs, because SciPy is slow to load.
      is_from_paper: Whether it is one of the paper's searches. Those draw no random numbers, only
        extend curricula that they have trained, and end without a budget.
      allocates_trials: Whether it decides how many trials each curriculum gets. Such a search has
        a budget of steps, and ends with a race of its own.
      interim_answer: The place of a function from an unfinished `Problem` to the search's best
        `Answer` so far. By default, the answer is the curriculum with the best value.
      has_width: Whether it takes a beam width.
      width: The beam width, if the user has given one.
      longest: The most stages in a curriculum that it can handle, if it has a limit.
      extra: The optional extra of jaxcur that it needs.
    """

    function: str | SearchFunction
    _: dataclasses.KW_ONLY
    is_from_paper: bool = False
    allocates_trials: bool = False
    interim_answer: str | None = None
    has_width: bool = False
    width: int | None = None
    longest: int | None = None
    extra: str | None = None

    @property
    def default_budget(self) -> int | None:
        """The most curricula to evaluate if the user does not say. None is no limit."""
        return None if self.is_from_paper or self.allocates_trials else DEFAULT_BUDGET

    def most_curricula(self, space: Space) -> int:
        """Returns the cost of the search without a budget, as a number of curricula."""
        if self.is_from_paper:
            return paper.count_tried(space, self.width if self.has_width else 1)
        return auto_curricula(space) if self.allocates_trials else space.size


SEARCHES = {
    "greedy": Search("paper:greedy_search", is_from_paper=True),
    "depth": Search("paper:depth_search", is_from_paper=True),
    "parallel": Search("paper:parallel_search", is_from_paper=True, has_width=True),
    "random": Search("heuristics:random_search"),
    "hts_cr": Search("heuristics:hts_cr"),
    "tabu": Search("heuristics:tabu_search"),
    "genetic": Search("heuristics:genetic_search"),
    "ant_colony": Search("heuristics:ant_colony_search"),
    "tpe": Search("heuristics:tpe_search", extra="optuna"),
    "surrogate": Search("surrogate:surrogate_search", longest=limits.SURROGATE_LENGTH),
    "auto": Search(
        "auto_search:auto_search",
        allocates_trials=True,
        interim_answer="auto_search:interim_answer",
    ),
}
ALGORITHMS = tuple(SEARCHES)
# The searches that give every curriculum the same trials.
FIXED_TRIALS = tuple(name for name, search in SEARCHES.items() if not search.allocates_trials)
# The searches with fixed trials that run until their budget of curricula is spent.
BUDGETED = tuple(name for name in FIXED_TRIALS if not SEARCHES[name].is_from_paper)


def auto_curricula(space: Space) -> int:
    """Returns the default budget of `auto`, as a number of curricula with the usual trials."""
    return min(_AUTO_CURRICULA, space.size)


def search_named(name: str) -> Search:
    """Looks a search up in the table, and refuses one whose extra is not installed."""
    search = SEARCHES[keyword("algorithm", name, ALGORITHMS)]
    if search.extra:
        import_extra(search.extra, search.extra)
    return search


def choose_search(
    algorithm: str | SearchFunction, space: Space, width: int | None, budget: int | None
) -> tuple[Search, int | None]:
    """Checks a user's choice of search.

    Returns:
      The search, and the most curricula that it may evaluate. None is no limit.

    Raises:
      InputError: If the name is unknown, the search has no width, or it would be too large.
    """
    limits.enforce(budget or 0, limits.SEARCH_CURRICULA, "curricula to search", "lower the budget")
    search = Search(algorithm) if callable(algorithm) else search_named(algorithm)
    if width is not None and not search.has_width:
        raise InputError(
            "width: only the parallel search has a width; leave it out, or choose that search"
        )
    search = dataclasses.replace(search, width=width)
    if search.is_from_paper and budget is None:
        advice = "lower width or max_length, or set a budget"
        most = search.most_curricula(space)
        limits.enforce(most, limits.SEARCH_CURRICULA, "curricula to search", advice)
    if search.longest:
        what = f"tasks in a curriculum for the {algorithm}, whose work grows with their square,"
        limits.enforce(space.longest, search.longest, what, "set max_length")
    return search, budget or search.default_budget


def run_search(search: Search, problem: Problem) -> Answer:
    """Runs a search until it returns or spends its budget. The empty curriculum always competes."""
    function: Any = search.function
    if isinstance(function, str):
        function = _imported(function)
    if search.allocates_trials:
        return function(problem)
    with contextlib.suppress(BudgetSpent):
        problem.evaluate([(), *_first_round(search, problem)])
        if search.is_from_paper:
            if search.has_width:
                function = functools.partial(function, width=search.width)
            function(problem.evaluate, problem.space, problem.max_length)
        else:
            function(problem)
    return problem.best_evaluated()


def answer_so_far(search: Search, problem: Problem) -> Answer:
    """Returns the best answer of a search that was interrupted after some evaluations."""
    if search.interim_answer:
        return _imported(search.interim_answer)(problem)
    return problem.best_evaluated()


def _imported(place: str) -> Any:
    return pkgutil.resolve_name(f"jaxcur.search.algorithms.{place}")


def _first_round(search: Search, problem: Problem) -> list[Curriculum]:
    """Returns the curricula that a search is sure to try first, if any are known.

    Training them together with the empty curriculum keeps more cores busy.
    """
    may_end_sooner = problem.step_budget or problem.seconds
    if search.is_from_paper and not may_end_sooner:
        return paper.generate_candidates([()], problem.space)
    return []
