"""Runs a search from start to end: the search, an optional race, and held-out trials."""

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Hashable, Iterator, Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from jaxcur.errors import InputError, TrainingError, warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import Source
from jaxcur.progress_bars import Bar
from jaxcur.search.algorithms import names as algorithms
from jaxcur.search.algorithms.problem import Problem
from jaxcur.search.algorithms.race import FINALISTS, race
from jaxcur.search.algorithms.trials import Request
from jaxcur.search.execution.bars import expect, shown, silenced
from jaxcur.search.execution.evaluator import Evaluator
from jaxcur.search.report.caveats import caveats, goal_out_of_reach
from jaxcur.search.results.finding import Finding, Tried
from jaxcur.search.results.held_out_scores import HeldOut
from jaxcur.search.results.result import THRESHOLD_METRICS
from jaxcur.search.results.scorer import STRONG, UNCENSORED, Metric, Scorer, metric_name
from jaxcur.search.stage import Curriculum, describe
from jaxcur.search.studies import estimate
from jaxcur.search.studies.baselines import Baselines, EqualSteps, baseline_names, mean_steps
from jaxcur.search.studies.explain import Explainer
from jaxcur.search.studies.held_out import (
    RACE_START,
    censored_held_out,
    default_trials,
    held_out,
    on_held_out_trials,
    on_test_tasks,
    tested_on,
)
from jaxcur.validation import Count, Natural, Number, checked

_CENSORED = "censored_time_to_threshold"


@checked
def find_curriculum(
    experiment: Scorer | Source,
    metric: Metric = "regret",
    algorithm: str | algorithms.Search = "parallel",
    *,
    width: Count | None = None,
    budget: Count | None = None,
    step_budget: Count | None = None,
    minutes: Annotated[Number, Field(gt=0)] | None = None,
    search_seed: Natural = 0,
    race: bool = False,
    held_out_trials: Natural | None = None,
    baselines: Baselines = (),
    progress: bool = False,
    command: str = "",
    batch_size: Count | None = None,
) -> Finding:
    """Searches for the best curriculum.

    Args:
      experiment: An experiment, its name or path, an `Evaluator` or a `Table`.
      metric: A name, weights by name, or a function of a `Result`.
      algorithm: A name, or a function of a `Problem`.
      width: The parallel search's beam. By default, the number of source tasks.
      budget: The most curricula to evaluate. By default 300, and no limit for the paper's
        searches and "auto".
      step_budget: The learning steps after which the search ends. "auto" has a default.
      minutes: The time after which the search ends, with its best so far.
      search_seed: Seeds the search's own choices. The experiment's seed decides the learning.
      race: Whether to race the finalists on more trials.
      held_out_trials: How many new trials score the choice; 0 for none. By default 100, or fewer
        for a deep learner. A table has none.
      baselines: Any of "none", "listed", "uniform", "teacher" and "auto_teacher", or "all".
      progress: Whether to show a bar.
      command: What a report gives as the way to repeat the search. By default, this call.
      batch_size: The fewest trials that "auto" asks for at once, by default 2. A search with
        `step_budget` or `minutes` checks them after twice as many. It changes the result.

    Raises:
      KeyboardInterrupt: With the best so far as its `finding`, and as an evaluator's `best_so_far`.
    """
    with contextlib.ExitStack() as stack:
        given, started = experiment, time.perf_counter()
        if not isinstance(given, Scorer | Experiment | str | os.PathLike):
            raise InputError(
                f"experiment: {given!r:.40} is none. With only names and a scoring function, use "
                "jaxcur.AskTell(names).run(score)"
            )
        scorer = given if isinstance(given, Scorer) else stack.enter_context(Evaluator(given))
        search, budget = algorithms.choose(algorithm, scorer.info.space, width, budget)
        bounds = {"step_budget": step_budget, "seconds": minutes and 60 * minutes}
        bounds["batch_size"] = batch_size
        problem = scorer.problem(metric, budget=budget, seed=search_seed, **bounds)  # type: ignore[arg-type]
        if race and algorithms.is_auto(search):
            raise InputError("race: auto ends with a race of its own")
        has_variants = isinstance(scorer, Evaluator) and scorer.experiment.has_variants
        names = baseline_names(baselines, has_variants)
        if not isinstance(scorer, Evaluator):
            if race or names:
                option = "race" if race else "baselines"
                raise InputError(
                    f"{option}: a table has no further trials; search the experiment itself"
                )
            algorithms.run_search(search, problem)
            return _concluded(scorer, problem, metric, _best(problem))

        trials = default_trials(scorer.experiment) if held_out_trials is None else held_out_trials
        _check(scorer, metric, trials, race=race, compares=bool(names))
        stack.enter_context(shown(scorer, progress))
        most = min(problem.budget, algorithms.most_tried(algorithm, problem.space, width))
        if algorithms.is_auto(search):
            most = algorithms.auto_curricula(problem.space)
        extends, auto = algorithms.extends(algorithm), algorithms.is_auto(search)
        _announce(scorer, problem, most, extends, trials, race, len(names), auto=auto)
        expect(scorer.progress, *((100, "percent") if algorithms.is_auto(search) else (most,)))
        stack.enter_context(_best_within_reach(scorer, problem, metric))
        algorithms.run_search(search, problem)
        best, race_steps = _race(scorer, problem, metric) if race else (_best(problem), 0)
        found = _concluded(scorer, problem, metric, best, raced=race)
        found = dataclasses.replace(found, search_steps=found.search_steps + race_steps)
        options: dict[str, object] = {
            "width": width,
            "budget": budget,
            "search_seed": search_seed,
            "race": race,
        }
        options |= {"step_budget": step_budget, "minutes": minutes, "batch_size": batch_size}
        command = command or _call(
            scorer, found.metric, algorithm, held_out_trials=trials, **options
        )
        explainer = Explainer(scorer, metric, time.perf_counter() - started, command)
        return _with_held_out(scorer, found, metric, trials, names).reported_by(explainer)


def _check(
    evaluator: Evaluator, metric: Metric, trials: int, *, race: bool, compares: bool
) -> None:
    """Refuses now what would otherwise fail after the search."""
    experiment = evaluator.experiment
    experiment.check_trials(max(trials, 16 * evaluator.info.trials * race))
    evaluator.weights(metric)
    if compares and trials < 2:
        raise InputError("baselines: they need 2 or more held_out_trials")
    for name in experiment.test if trials else ():
        with evaluator.for_experiment(tested_on(experiment, name)) as variant:
            variant.weights(metric)


def _depends_on_one_phase(weights: Mapping[str, float]) -> bool:
    return any("threshold" in name or name in ("success_rate", "max_return") for name in weights)


def _announce(
    evaluator: Evaluator,
    problem: Problem,
    curricula: float,
    extends: bool,
    trials: int,
    race: bool,
    baselines: int,
    *,
    auto: bool,
) -> None:
    experiment = evaluator.experiment
    whole, alone = (estimate.trial_steps(experiment, n) for n in (experiment.longest, 0))
    each = estimate.trial_steps(experiment, 1) if extends else whole
    estimate.announce(
        evaluator,
        the_search=problem.step_budget or curricula * experiment.trials * each,
        search_seconds=problem.seconds,
        the_race=race * FINALISTS * 8 * experiment.trials * whole,
        held_out_trials=trials * (whole + alone) * (1 + len(experiment.test)),
        baselines=trials * whole * (baselines + bool(baselines)),
    )
    is_limited = problem.step_budget or problem.seconds or auto
    if (
        is_limited
        and isinstance(evaluator.progress, Bar)
        and evaluator.cores > 2 * problem.source.width
    ):
        evaluator.progress.say(f"To keep all workers busy, add --batch_size={evaluator.cores}.")


@contextlib.contextmanager
def _best_within_reach(evaluator: Evaluator, problem: Problem, metric: Metric) -> Iterator[None]:
    def show(curriculum: Curriculum, value: float) -> None:
        if isinstance(evaluator.progress, Bar):
            evaluator.progress.best = f"best so far {value:.4g}: {describe(curriculum)}"

    problem.on_best = show
    if isinstance(bar := evaluator.progress, Bar):
        problem.on_share = lambda share: bar.move_to(100 * share)
    try:
        yield
    except KeyboardInterrupt as interrupt:
        if problem.values:
            found = finding_of(problem, metric_name(metric), evaluator.info.trials)
            evaluator.best_so_far = interrupt.finding = found  # type: ignore[attr-defined]
            interrupt.add_note(f"{found.headline} so far. See this exception's `finding`.")
        raise


def _best(problem: Problem) -> Curriculum:
    best = problem.choice()
    if math.isnan(problem.values[best]):
        raise TrainingError(
            "no curriculum has a value: the weights diverged in all of them (lower the step size), "
            "or the learner gave no evaluations for this metric"
        )
    return best


def _finalists(problem: Problem) -> list[Curriculum]:
    """Returns the best curricula that leave distinct agents."""
    by_agent: dict[Curriculum, Curriculum] = {}
    for curriculum in problem.ranked():
        if len(by_agent) < FINALISTS and not math.isnan(problem.values[curriculum]):
            by_agent.setdefault(problem.canonical(curriculum), curriculum)
    return list(by_agent.values())


def _race(evaluator: Evaluator, problem: Problem, metric: Metric) -> tuple[Curriculum, int]:
    """Also returns the steps that it took."""
    costs: dict[Hashable, int] = {}

    def evaluate(curricula: list[Curriculum], trials: range) -> list[float]:
        expect(evaluator.progress, len(curricula), "finalists")
        shifted = range(RACE_START + trials.start, RACE_START + trials.stop)
        racing = evaluator.on_trials(shifted)
        values = racing.values(curricula, metric)
        costs.update({(r, trials): n for c in curricula for r, n in racing.costs(c).items()})
        return values

    finalists = _finalists(problem) or [_best(problem)]
    winner = race(evaluate, finalists, problem.space, 2 * evaluator.info.trials)
    return winner, sum(costs.values())


def finding_of(
    problem: Problem, metric: str, trials: int, best: Curriculum | None = None
) -> Finding:
    values, best = problem.values, problem.choice() if best is None else best
    counts = {curriculum: len(own) for curriculum, own in problem.trial_values.items()}
    # A mean of few trials is mostly luck, so those with more come first.
    order = sorted(problem.ranked(), key=lambda curriculum: -counts.get(curriculum, 0))
    own = list(problem.trial_values.get(best, {}).values())
    misses = own.count(-math.inf) if any(map(math.isfinite, own)) else 0
    return Finding(
        curriculum=best,
        value=values[best],
        baseline=values[()],
        evaluations=len(values),
        agents=len(set(map(problem.canonical, values))),
        diverged=sum(map(math.isnan, values.values())),
        held_out=None,
        history=problem.history,
        tied=len(values) > 1 and len(set(values.values())) == 1 and not misses,
        metric=metric,
        tried=[Tried(c, values[c], counts.get(c, trials)) for c in order],
        runners_up=problem.runners_up or [],
        raced=problem.runners_up is not None,
        search_steps=problem.steps,
        run_steps=round(problem.run_steps.get(best, 0)),
        misses=misses,
    )


def _concluded(
    scorer: Scorer, problem: Problem, metric: Metric, best: Curriculum, *, raced: bool = False
) -> Finding:
    found = finding_of(problem, metric_name(metric), scorer.info.trials, best)
    info = scorer.info
    found = dataclasses.replace(
        found,
        agents=len(set(map(scorer.canonical, problem.values))),
        raced=raced or found.raced,
        cost_counted=found.metric in STRONG
        or bool(info.total_steps and found.metric != "jumpstart"),
    )
    if found.misses and found.metric in UNCENSORED and info.most_steps:
        found = _with_censored_times(scorer, problem, found)
    if found.tied:
        warn(
            f"all {found.evaluations:,} curricula that were tried tie at {found.value:.4g}: the "
            "metric does not tell them apart"
        )
    if found.tied or found.raced or callable(metric) or not math.isfinite(found.value):
        return found
    rivals = [c for c in _finalists(problem) if math.isfinite(problem.values[c]) and c != best]
    with silenced(scorer):
        own, *theirs = scorer.per_trial([best, *rivals], metric)
    close = [
        c for c, values in zip(rivals, theirs, strict=True) if HeldOut.of(own, values).within_noise
    ]
    return dataclasses.replace(found, runners_up=close)


def _with_censored_times(scorer: Scorer, problem: Problem, found: Finding) -> Finding:
    """Among the many trials that `auto` gives its winner, one miss would make the mean -∞."""

    def mean(curriculum: Curriculum) -> float:
        requests = [Request(curriculum, trial) for trial in problem.trial_values[curriculum]]
        times = [each.value for each in scorer.trial_source(_CENSORED).run(requests)]
        if found.metric == "weak_time_to_threshold":
            times = np.maximum(list(problem.trial_values[curriculum].values()), -most).tolist()
        return float(np.mean(times))

    most = np.mean(scorer.info.most_steps)
    with silenced(scorer):
        return dataclasses.replace(found, value=mean(found.curriculum), baseline=mean(()))


def _with_held_out(
    evaluator: Evaluator, found: Finding, metric: Metric, trials: int, baselines: list[str]
) -> Finding:
    best, weights = found.curriculum, evaluator.weights(metric)
    found = dataclasses.replace(
        found,
        caveats=caveats(evaluator.planner),
        goal_out_of_reach=goal_out_of_reach(evaluator.planner),
    )
    if not trials:
        return found
    expect(evaluator.progress, 2, "curricula on held-out trials")
    if _depends_on_one_phase(weights):
        on_held_out_trials(evaluator, trials).evaluate([best, ()])  # The curves show any luck.
    found = dataclasses.replace(found, held_out=held_out(evaluator, best, metric, trials))
    with silenced(evaluator):
        (score,) = on_held_out_trials(evaluator, trials).scores([best])
    found = dataclasses.replace(found, run_steps=mean_steps(score, evaluator.info))
    if any("threshold" in name or name == "success_rate" for name in weights):
        with silenced(evaluator):
            share, censored = (
                held_out(evaluator, best, name, trials) for name in THRESHOLD_METRICS
            )
        found = dataclasses.replace(found, success_rate=share, censored_time_to_threshold=censored)
    tests, censored_tests = on_test_tasks(evaluator, best, metric, trials)
    found = dataclasses.replace(
        found,
        tests=tests,
        censored_held_out=censored_held_out(evaluator, best, metric, trials),
        censored_tests=censored_tests,
    )
    if not baselines:
        return found
    with EqualSteps(evaluator, best, metric, trials, baselines) as equal:
        return found.with_baselines(equal.comparison())


def _call(evaluator: Evaluator, metric: str, algorithm: object, **options: object) -> str:
    given = "".join(f", {name}={value!r}" for name, value in options.items() if value)
    search = getattr(algorithm, "__name__", repr(algorithm))
    return f"jaxcur.find_curriculum(<{evaluator.info.name}>, {metric!r}, {search}{given})"
