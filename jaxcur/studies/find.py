"""Runs a search from start to end: the search, an optional race, and fresh trials."""

import contextlib
import dataclasses
import math

from jaxcur.curricula.stage import Curriculum
from jaxcur.errors import InputError, TrainingError, warn
from jaxcur.execution.evaluator import Evaluator
from jaxcur.experiments.files import Source
from jaxcur.results.scorer import Metric, Scorer
from jaxcur.results.statistics import HeldOut
from jaxcur.search import algorithms
from jaxcur.search.problem import Problem, Progress
from jaxcur.search.race import FINALISTS, race
from jaxcur.studies.fresh import HELD_OUT_TRIALS, RACE_START, held_out
from jaxcur.validation import Count, Natural, checked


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
    tied: bool = False  # Whether all that were evaluated have one value.


@checked
def find_curriculum(
    experiment: Scorer | Source,
    metric: Metric = "regret",
    algorithm: str | algorithms.Search = "parallel",
    *,
    width: Count | None = None,
    budget: Count | None = None,
    search_seed: Natural = 0,
    race: bool = False,
    held_out_trials: Natural = HELD_OUT_TRIALS,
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
    with contextlib.ExitStack() as stack:
        given = experiment
        scorer = given if isinstance(given, Scorer) else stack.enter_context(Evaluator(given))
        if isinstance(scorer, Evaluator):
            scorer.experiment.check_trials(max(held_out_trials, 16 * scorer.outline.trials * race))
        elif race:
            raise InputError("race: a table has no further trials; search the experiment itself")
        search, budget = algorithms.choose(algorithm, scorer.outline.space, width, budget)
        problem = scorer.problem(metric, budget=budget, seed=search_seed)
        algorithms.run_search(search, problem)
        best, fresh = _best(problem), None
        if isinstance(scorer, Evaluator):
            best = _race(scorer, problem, metric) if race else best
            fresh = held_out(scorer, best, metric, held_out_trials) if held_out_trials else None
    tied = len(problem.values) > 1 and len(set(problem.values.values())) == 1
    if tied:
        warn(
            f"all {len(problem.values):,} curricula that were tried tie at "
            f"{problem.values[best]:.4g}: the metric does not tell them apart"
        )
    return Finding(
        curriculum=best,
        value=problem.values[best],
        baseline=problem.values[()],
        evaluations=len(problem.values),
        agents=len({scorer.remembered((*c, scorer.outline.final)) for c in problem.values}),
        diverged=sum(map(math.isnan, problem.values.values())),
        held_out=fresh,
        history=problem.history,
        tied=tied,
    )


def _best(problem: Problem) -> Curriculum:
    best = problem.ranked()[0]
    if math.isnan(problem.values[best]):
        raise TrainingError(
            "no curriculum has a value: the weights diverged in all of them (lower alpha), or the "
            "learner gave no evaluations for this metric"
        )
    return best


def _race(evaluator: Evaluator, problem: Problem, metric: Metric) -> Curriculum:
    by_agent: dict[Curriculum, Curriculum] = {}
    for curriculum in problem.ranked():
        if not math.isnan(problem.values[curriculum]):
            by_agent.setdefault(problem.canonical(curriculum), curriculum)

    def evaluate(curricula: list[Curriculum], trials: range) -> list[float]:
        shifted = range(RACE_START + trials.start, RACE_START + trials.stop)
        return evaluator.on_trials(shifted).values(curricula, metric)

    finalists = list(by_agent.values())[:FINALISTS]
    return race(evaluate, finalists, problem.space, 2 * evaluator.outline.trials)
