"""Runs a search from start to end: the search, an optional race, and fresh trials."""

import dataclasses
import math
import os

from jaxcur import limits
from jaxcur.errors import InputError, TrainingError, keyword
from jaxcur.evaluation.evaluator import Evaluator
from jaxcur.evaluation.held_out import RACE_START, HeldOut, held_out
from jaxcur.evaluation.scorer import Metric, Scorer
from jaxcur.experiments.experiment import Experiment
from jaxcur.search import algorithms
from jaxcur.search.problem import Problem, Progress
from jaxcur.search.race import FINALISTS, race
from jaxcur.search.space import Curriculum
from jaxcur.validation import require_count

HELD_OUT_TRIALS = 100


@dataclasses.dataclass(frozen=True)
class Finding:
    """What a search found. `value` and `baseline` come from the search's own trials."""

    curriculum: Curriculum
    value: float
    baseline: float  # With no curriculum.
    evaluations: int  # Distinct curricula asked for, the empty one included.
    agents: int  # Distinct agents among them.
    diverged: int  # Curricula without a value, which are never chosen.
    held_out: HeldOut | None
    history: list[Progress] = dataclasses.field(repr=False)


def find_curriculum(
    experiment: Scorer | Experiment | str | os.PathLike[str],
    metric: Metric = "regret",
    algorithm: str | algorithms.Search = "parallel",
    *,
    width: int | None = None,
    budget: int | None = None,
    search_seed: int = 0,
    race: bool = False,
    held_out_trials: int = HELD_OUT_TRIALS,
) -> Finding:
    """Searches for the best curriculum.

    Args:
      experiment: An experiment, its name or path, an `Evaluator` or a `Table`.
      metric: A name, weights by name, or a function of a `Result`.
      algorithm: A name, or a function of a `Problem`.
      width: The parallel search's beam. By default, the number of source tasks.
      budget: The most curricula to evaluate. By default 300, and no limit for the paper's searches.
      search_seed: Seeds the search's own choices. The experiment's seed decides the learning.
      race: Whether to race the finalists on more trials.
      held_out_trials: How many fresh trials score the choice; 0 for none. A table has none.
    """
    scorer = experiment if isinstance(experiment, Scorer) else Evaluator(experiment)
    require_count("width", 1 if width is None else width)
    require_count("budget", 1 if budget is None else budget)
    require_count("search_seed", search_seed, 0)
    require_count("held_out_trials", held_out_trials, 0)
    limits.enforce(budget or 0, limits.SEARCH_CURRICULA, "curricula to search", "lower the budget")
    if isinstance(scorer, Evaluator):
        scorer.experiment.check_trials(max(held_out_trials, 16 * scorer.outline.trials * race))
    elif race:
        raise InputError("race: a table has no further trials; search the experiment itself")
    name = "" if callable(algorithm) else keyword("algorithm", algorithm, algorithms.ALGORITHMS)
    if width is not None and name != "parallel":
        raise InputError("width: only the parallel search has one")
    search = algorithm if callable(algorithm) else algorithms.search_named(name, width)
    if name not in algorithms.PAPER:
        budget = budget or algorithms.DEFAULT_BUDGET
    elif budget is None:
        algorithms.check_size(name, len(scorer.outline.sources), scorer.outline.max_length, width)

    problem = scorer.problem(metric, budget=budget, seed=search_seed)
    algorithms.run_search(search, problem)
    best, fresh = problem.ranked()[0], None
    if math.isnan(problem.values[best]):
        raise TrainingError(
            "no curriculum has a value: the weights diverged in all of them (lower alpha), or the "
            "learner gave no evaluations for this metric"
        )
    if isinstance(scorer, Evaluator):
        best = _race(scorer, problem, metric) if race else best
        fresh = held_out(scorer, best, metric, held_out_trials) if held_out_trials else None
    return Finding(
        curriculum=best,
        value=problem.values[best],
        baseline=problem.values[()],
        evaluations=len(problem.values),
        agents=len({scorer._remembered((*c, scorer.outline.final)) for c in problem.values}),
        diverged=sum(map(math.isnan, problem.values.values())),
        held_out=fresh,
        history=problem.history,
    )


def _race(evaluator: Evaluator, problem: Problem, metric: Metric) -> Curriculum:
    by_agent: dict[Curriculum, Curriculum] = {}
    for curriculum in problem.ranked():
        if not math.isnan(problem.values[curriculum]):
            by_agent.setdefault(problem.canonical(curriculum), curriculum)

    def evaluate(curricula: list[Curriculum], trials: range) -> list[float]:
        shifted = range(RACE_START + trials.start, RACE_START + trials.stop)
        return evaluator.on_trials(shifted).values(curricula, metric)

    finalists = list(by_agent.values())[:FINALISTS]
    return race(evaluate, finalists, problem.tasks, 2 * evaluator.outline.trials)
