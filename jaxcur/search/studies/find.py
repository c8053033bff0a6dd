"""Runs a search from start to end: the search, a race, held-out trials and a report."""

import contextlib
import dataclasses
import itertools
import math
import os
import time
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from jaxcur.errors import InputError, TrainingError, warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import Source
from jaxcur.files import output_folder
from jaxcur.progress_bars import Bar
from jaxcur.search.algorithms.problem import Answer, Problem, Request
from jaxcur.search.algorithms.searches import (
    Search,
    SearchFunction,
    answer_so_far,
    choose_search,
    run_search,
)
from jaxcur.search.algorithms.selection import FINALISTS, race
from jaxcur.search.execution.evaluator import Evaluator
from jaxcur.search.report.text_tables import caveats
from jaxcur.search.results.finding import Finding, SearchRecord
from jaxcur.search.results.held_out_scores import BaselineComparison, HeldOut
from jaxcur.search.results.scorer import STRONG, UNCENSORED, Metric, Scorer, metric_name
from jaxcur.search.space import Curriculum, describe
from jaxcur.search.studies import estimate
from jaxcur.search.studies.held_out import (
    RACE_START,
    Baselines,
    EqualSteps,
    baseline_names,
    default_trials,
    held_out_scores,
    on_held_out_trials,
    tested_on,
)
from jaxcur.validation import Count, Natural, Number, checked

_TRIALS_FOR_FORGETTING = 10  # They are trained again in this thread, for their agents.


@checked
def find_curriculum(
    experiment: Scorer | Source,
    metric: Metric = "regret",
    algorithm: str | SearchFunction = "parallel",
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
      metric: What to maximize: a name such as "regret", "jumpstart" or "time_to_threshold", a
        dictionary of weights by name, or a function of a `Result`.
      algorithm: A name such as "greedy", "depth", "parallel" or "auto", or a function of a
        `Problem`.
      width: How many curricula the search "parallel" extends in each round. By default, the number
        of source tasks.
      budget: The most curricula to evaluate. By default 300, and no limit for the paper's
        searches and "auto".
      step_budget: The learning steps after which the search ends. "auto" has a default.
      minutes: The time after which the search ends, with its best so far.
      search_seed: Seeds the search's own choices. The experiment's seed decides the learning.
      race: Whether to give the best few curricula more trials before choosing among them.
      held_out_trials: How many new trials score the choice; 0 for none. By default 100, or fewer
        for a deep learner. A `Table` cannot train new trials, so it gives none.
      baselines: Any of "none", "listed", "uniform", "teacher" and "auto_teacher", or "all".
      progress: Whether to show a bar.
      command: What a report gives as the way to repeat the search. By default, this call.
      batch_size: The fewest trials that "auto" asks for at once, by default 2. A search with
        `step_budget` or `minutes` checks them after twice as many. It changes the result.

    Returns:
      A `Finding`, which prints as `jaxcur search` does. It has the winner as `curriculum`, its gain
      on new trials as `held_out`, and `report(folder)`.

    Raises:
      InputError: If an argument is wrong, or a table is asked for further trials.
      TrainingError: If the learner raises an error, or the weights diverge in every curriculum.
      KeyboardInterrupt: With the best so far as its `finding`, and as an evaluator's `best_so_far`.
    """
    started = time.perf_counter()
    with _scorer_for(experiment) as scorer:
        search, budget = choose_search(algorithm, scorer.info.space, width, budget)
        if race and search.allocates_trials:
            raise InputError("race: the search auto ends with a race of its own; leave race out")
        options = _Options(
            width=width,
            budget=budget,
            search_seed=search_seed,
            race=race,
            step_budget=step_budget,
            minutes=minutes,
            batch_size=batch_size,
        )
        if not isinstance(scorer, Evaluator):
            return _search_table(scorer, search, metric, options, baselines)

        names = baseline_names(baselines, scorer.experiment.has_variants)
        trials = default_trials(scorer.experiment) if held_out_trials is None else held_out_trials
        _check(scorer, metric, trials, race=race, compares=bool(names))
        with scorer.showing_bar(progress) as evaluator:
            problem = options.problem(evaluator, metric, evaluator.bar)
            _announce(evaluator, search, problem, trials, race=race, baselines=len(names))
            with _keeping_best_so_far(scorer, search, problem, metric):
                record = _search_by_training(evaluator, search, problem, metric, race=race)
                seconds = time.perf_counter() - started
                winner = record.curriculum
                scores = held_out_scores(evaluator, winner, metric, trials) if trials else None
                comparison = None
                if names:
                    with EqualSteps(evaluator, winner, metric, trials, names) as equal:
                        comparison = equal.comparison(search_steps=record.steps)
        command = command or options.as_call(scorer.info.name, record.metric, algorithm, trials)
        reporter = Explainer(scorer, metric, seconds, command)
        return Finding(record, scores, comparison, caveats(scorer.planner), reporter)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options:
    """The arguments of `find_curriculum` that shape the search itself."""

    width: int | None
    budget: int | None
    search_seed: int
    race: bool
    step_budget: int | None
    minutes: float | None
    batch_size: int | None

    def problem(self, scorer: Scorer, metric: Metric, bar: Bar | None = None) -> Problem:
        def show_best(curriculum: Curriculum, value: float) -> None:
            if bar:
                bar.best = f"best so far {value:.4g}: {describe(curriculum)}"

        def show_share(share: float) -> None:
            if bar:
                bar.move_to(100 * share)

        return scorer.problem(
            metric,
            budget=self.budget,
            seed=self.search_seed,
            step_budget=self.step_budget,
            seconds=self.minutes and 60 * self.minutes,
            batch_size=self.batch_size,
            on_best=show_best,
            on_share=show_share,
        )

    def as_call(self, experiment: str, metric: str, algorithm: object, trials: int) -> str:
        """Returns the call that repeats the search, for a report."""
        options = {"held_out_trials": trials} | dataclasses.asdict(self)
        keywords = "".join(f", {name}={value!r}" for name, value in options.items() if value)
        search = getattr(algorithm, "__name__", repr(algorithm))
        return f"jaxcur.find_curriculum(<{experiment}>, {metric!r}, {search}{keywords})"


def _scorer_for(source: Scorer | Source) -> contextlib.AbstractContextManager[Scorer]:
    """Leaves a caller's own table or evaluator open, and closes an evaluator that it makes."""
    if isinstance(source, Scorer):
        return contextlib.nullcontext(source)
    if not isinstance(source, Experiment | str | os.PathLike):
        raise InputError(
            f"experiment: should be an Experiment, a file or a bundled name, not {source!r:.40}. "
            "With only names and a scoring function, use jaxcur.AskTell(names).run(score)"
        )
    return Evaluator(source)


def _search_table(
    table: Scorer, search: Search, metric: Metric, options: _Options, baselines: Baselines
) -> Finding:
    if options.race or baseline_names(baselines, has_variants=False):
        option = "race" if options.race else "baselines"
        raise InputError(
            f"{option}: this needs new trials, and a table has no further trials; search the "
            "experiment itself"
        )
    problem = options.problem(table, metric)
    return Finding(_record(table, problem, metric, run_search(search, problem)))


def _search_by_training(
    evaluator: Evaluator, search: Search, problem: Problem, metric: Metric, *, race: bool
) -> SearchRecord:
    answer = run_search(search, problem)
    race_steps = 0
    if race and (finalists := _finalists(problem)):
        answer, race_steps = _race(evaluator, finalists, metric)
    return _record(evaluator, problem, metric, answer, race_steps)


def _check(
    evaluator: Evaluator, metric: Metric, trials: int, *, race: bool, compares: bool
) -> None:
    """Refuses now what would otherwise fail after the search."""
    experiment = evaluator.experiment
    experiment.check_trials(max(trials, 16 * evaluator.info.trials * race))
    evaluator.weights(metric)
    if compares and trials < 2:
        raise InputError(f"baselines: they need 2 or more held_out_trials, not {trials}")
    for name in experiment.test if trials else ():
        with evaluator.for_experiment(tested_on(experiment, name)) as variant:
            variant.weights(metric)


def _announce(
    evaluator: Evaluator,
    search: Search,
    problem: Problem,
    trials: int,
    *,
    race: bool,
    baselines: int,
) -> None:
    """Estimates the time of the search and of what follows it, and sets up the search's bar."""
    experiment = evaluator.experiment
    curricula = search.most_curricula(problem.space)
    if not search.allocates_trials:
        curricula = min(curricula, problem.budget)
    whole = estimate.trial_steps(experiment, experiment.longest)
    alone = estimate.trial_steps(experiment, 0)
    new_steps = estimate.trial_steps(experiment, 1) if search.is_from_paper else whole
    estimate.announce(
        evaluator,
        the_search=problem.step_budget or curricula * experiment.trials * new_steps,
        search_seconds=problem.seconds,
        the_race=FINALISTS * 8 * experiment.trials * whole if race else 0,
        held_out_trials=trials * (whole + alone) * (1 + len(experiment.test)),
        baselines=trials * whole * (baselines + bool(baselines)),
    )
    has_small_batches = problem.step_budget or problem.seconds or search.allocates_trials
    if has_small_batches and evaluator.bar and evaluator.cores > 2 * problem.source.width:
        evaluator.bar.say(f"To keep all workers busy, add --batch_size={evaluator.cores}.")
    if search.allocates_trials:
        evaluator.expect(100, "percent")
    else:
        evaluator.expect(curricula)


@contextlib.contextmanager
def _keeping_best_so_far(
    evaluator: Evaluator, search: Search, problem: Problem, metric: Metric
) -> Iterator[None]:
    """On Ctrl-C, leaves the best so far in the exception and in the evaluator, as documented."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        if problem.values:
            record = SearchRecord.of(
                problem,
                answer_so_far(search, problem),
                metric=metric_name(metric),
                trials=evaluator.info.trials,
                canonical=evaluator.canonical,
            )
            found = Finding(record)
            evaluator.best_so_far = interrupt.finding = found  # type: ignore[attr-defined]
            interrupt.add_note(f"{found.headline} so far. See this exception's `finding`.")
        raise


def _finalists(problem: Problem) -> list[Curriculum]:
    """Returns the best curricula that leave distinct agents."""
    by_agent: dict[Curriculum, Curriculum] = {}
    for curriculum in problem.ranked():
        if len(by_agent) < FINALISTS and not math.isnan(problem.values[curriculum]):
            by_agent.setdefault(problem.canonical(curriculum), curriculum)
    return list(by_agent.values())


def _race(evaluator: Evaluator, finalists: list[Curriculum], metric: Metric) -> tuple[Answer, int]:
    """Returns the winner of a race on new trials, and the learning steps that the race took."""
    costs: dict[Hashable, int] = {}

    def evaluate(curricula: list[Curriculum], trials: range) -> list[float]:
        evaluator.expect(len(curricula), "finalists")
        shifted = range(RACE_START + trials.start, RACE_START + trials.stop)
        racing = evaluator.on_trials(shifted)
        values = racing.values(curricula, metric)
        costs.update({(r, trials): n for c in curricula for r, n in racing.costs(c).items()})
        return values

    winner = race(evaluate, finalists, evaluator.info.space, 2 * evaluator.info.trials)
    return Answer(winner, raced=True), sum(costs.values())


def _record(
    scorer: Scorer, problem: Problem, metric: Metric, answer: Answer, race_steps: int = 0
) -> SearchRecord:
    """Sums up a finished search, and finds the curricula that are within the winner's noise."""
    if math.isnan(problem.values[answer.curriculum]):
        raise TrainingError(
            "no curriculum has a value: the weights diverged in all of them (lower the step size), "
            "or the learner gave no evaluations for this metric"
        )
    name = metric_name(metric)
    info = scorer.info
    record = SearchRecord.of(
        problem,
        answer,
        metric=name,
        trials=info.trials,
        canonical=scorer.canonical,
        race_steps=race_steps,
        counts_source_steps=name in STRONG or bool(info.total_steps and name != "jumpstart"),
    )
    if record.misses and name in UNCENSORED and info.most_steps:
        # Among the many trials that `auto` gives its winner, one miss would make the mean -∞.
        value = _censored_mean(scorer.quiet(), problem, name, record.curriculum)
        baseline = _censored_mean(scorer.quiet(), problem, name, ())
        record = dataclasses.replace(record, value=value, baseline=baseline)
    if record.tied:
        warn(
            f"all {record.evaluations:,} curricula that were tried tie at {record.value:.4g}: the "
            "metric does not tell them apart"
        )
    if record.tied or record.raced or callable(metric) or not math.isfinite(record.value):
        return record
    close = _within_noise(scorer.quiet(), problem, metric, record.curriculum)
    return dataclasses.replace(record, runners_up=close)


def _within_noise(
    scorer: Scorer, problem: Problem, metric: Metric, winner: Curriculum
) -> list[Curriculum]:
    """Returns the finalists that the winner does not clearly beat on the search's own trials."""
    rivals = [c for c in _finalists(problem) if math.isfinite(problem.values[c]) and c != winner]
    winners_values, *rivals_values = scorer.per_trial([winner, *rivals], metric)
    return [
        rival
        for rival, values in zip(rivals, rivals_values, strict=True)
        if HeldOut.of(winners_values, values).within_noise
    ]


def _censored_mean(scorer: Scorer, problem: Problem, metric: str, curriculum: Curriculum) -> float:
    """Returns the mean time over single trials, with a miss counted as the whole final task."""
    by_trial = problem.trial_values[curriculum]
    if metric == "weak_time_to_threshold":
        return float(np.maximum(list(by_trial.values()), -np.mean(scorer.info.most_steps)).mean())
    requests = [Request(curriculum, trial) for trial in by_trial]
    results = scorer.trial_source("censored_time_to_threshold").run(requests)
    return float(np.mean([result.value for result in results]))


@dataclasses.dataclass(frozen=True)
class Explainer:
    """A `Finding`'s reporter: trains what a report shows, and writes the report."""

    evaluator: Evaluator
    metric: Metric
    seconds: float  # That the search took.
    command: str  # That repeats it.

    def __call__(self, found: Finding, folder: Path) -> BaselineComparison:
        output_folder(folder)
        with contextlib.ExitStack() as stack:
            evaluator = self.evaluator
            if evaluator.closed:
                evaluator = stack.enter_context(evaluator.for_experiment(evaluator.experiment))
            return self._write(evaluator, found, folder)

    def _write(self, evaluator: Evaluator, found: Finding, folder: Path) -> BaselineComparison:
        # It loads Matplotlib.
        from jaxcur.search.report.search_page import SearchReport, write_search_page

        winner, experiment = found.curriculum, evaluator.experiment
        trials = max(2, found.held_out.trials) if found.held_out else default_trials(experiment)
        usual = baseline_names("all", experiment.has_variants)
        names = list(found.baselines.others if found.baselines else usual)
        with EqualSteps(evaluator, winner, self.metric, trials, names) as equal:
            comparison = equal.comparison(search_steps=found.search_steps)
            curricula = [standing.curriculum for standing in comparison.standings.values()]
            scored = equal.evaluator or on_held_out_trials(evaluator, trials)
            curves = dict(zip(comparison.standings, scored.evaluate(curricula), strict=True))
            variations = equal.standings(_variations(winner))
            comparison = dataclasses.replace(comparison, variations=variations)
            (result,) = scored.evaluate([winner])
        everywhere = None
        with contextlib.suppress(InputError):
            few = on_held_out_trials(evaluator, min(trials, _TRIALS_FOR_FORGETTING))
            everywhere = few.scores_everywhere(winner)
        report = SearchReport(
            planner=evaluator.planner,
            found=dataclasses.replace(found, baselines=comparison),
            comparison=comparison,
            winner=result,
            curves=curves,
            variations=variations,
            everywhere=everywhere,
            seconds=self.seconds,
            command=self.command,
        )
        write_search_page(folder, report)
        return comparison


def _variations(winner: Curriculum) -> dict[str, Curriculum]:
    """Returns the winner with each stage left out and with neighbours swapped, by description."""
    shorter = {
        f"without {name} (stage {i + 1})": winner[:i] + winner[i + 1 :]
        for i, name in enumerate(winner)
    }
    swapped = {
        f"{b} before {a} (stages {i + 1} and {i + 2})": (*winner[:i], b, a, *winner[i + 2 :])
        for i, (a, b) in enumerate(itertools.pairwise(winner))
        if a != b
    }
    return shorter | swapped
