"""Scores a chosen curriculum on trials that had no part in the choice.

The best of many noisy means is too high. The choice is scored against having no curriculum, and
against baselines at equal total steps.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from jaxcur.errors import InputError, keyword
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import Source
from jaxcur.experiments.settings import goals_for, possible_returns
from jaxcur.search.execution.evaluator import Evaluator, evaluator_for
from jaxcur.search.experiment_info import ExperimentInfo
from jaxcur.search.metrics import metrics_of
from jaxcur.search.planning import Planner
from jaxcur.search.report.text_tables import RunDefault
from jaxcur.search.results.held_out_scores import (
    BASELINES,
    CHOSEN,
    BaselineComparison,
    CurriculumScore,
    HeldOut,
    HeldOutScores,
    label,
)
from jaxcur.search.results.scorer import UNCENSORED, Metric, Score, censored_values, metric_name
from jaxcur.search.space import MIXING_ROLES, Curriculum
from jaxcur.stats import RATE, UNBOUNDED, Interval, TrialData
from jaxcur.validation import Integer, checked

# Each purpose has trials of its own, beyond any that `limits.TRIALS` lets a search use.
HELD_OUT_START, RACE_START = 1_000_000, 2_000_000
_DEFAULT_TRIALS = {"ppo": 20, "sb3": 10}  # Fewer than usual, where a trial is expensive.

Baselines = str | Iterable[str]  # Names, with commas or as a sequence, or "all".


def metric_bounds(
    planner: Planner,
    weights: Mapping[str, float],
    curriculum: Curriculum,
    defaults: Sequence[RunDefault] = (),
) -> Interval:
    """Returns the least and the greatest finite value of a curriculum. Unknown ones are infinite.

    Args:
      planner: Of the curriculum's experiment.
      weights: Of each metric in a mix. A user's function has none, and no known bounds.
      curriculum: Its source stages count towards a strong time to threshold.
      defaults: Any settings that the values were measured by, and that the experiment lacks.
    """
    if not weights:
        return UNBOUNDED
    ends = []
    for metric, weight in weights.items():
        by_final = [
            _in_final(planner, metric, final, curriculum, defaults)
            for final in planner.experiment.finals
        ]
        ends.append(np.sort(weight * np.mean(by_final, axis=0)))
    low, high = np.sum(ends, axis=0).tolist()
    return low, high


def _in_final(
    planner: Planner,
    metric: str,
    final: str,
    curriculum: Curriculum,
    defaults: Sequence[RunDefault],
) -> Interval:
    if metric == "success_rate":
        return RATE
    if metric.endswith("time_to_threshold"):
        stages = (final,) if metric.startswith("weak") else (*curriculum, final)
        most = planner.experiment.total_steps or sum(_most_steps(planner, name) for name in stages)
        return -most, 0
    experiment = planner.experiment
    goals = experiment.goals_by_final[final]
    low, high = experiment.return_bounds[final]
    if taken := {default.key: default.value for default in defaults if default.final == final}:
        known = {key: value for key, value in taken.items() if not math.isnan(value)}
        task = experiment.by_name[final]
        metrics = experiment.metrics.model_copy(update=known)
        goals = goals_for(task, metrics, experiment.total_steps)
        low, high = possible_returns(task, metrics)
    if metric == "regret":
        return goals.regret_bounds((low, high))
    if metric == "regret_raw":
        if math.isnan(goals.regret_target):
            return UNBOUNDED
        points = _points_of_curve(planner, final)
        return points * (low - goals.regret_target), points * (high - goals.regret_target)
    return low, high


def _most_steps(planner: Planner, stage: str) -> int:
    plan = planner.plan(stage)
    return plan.length * (1 if plan.in_steps else max(task.max_steps for task in plan.tasks))


def _points_of_curve(planner: Planner, final: str) -> int:
    plan = planner.plan(final)
    return len((plan.final_evaluation or plan).eval_steps) if plan.in_phases else plan.length


def on_held_out_trials(evaluator: Evaluator, trials: int) -> Evaluator:
    return evaluator.on_trials(range(HELD_OUT_START, HELD_OUT_START + trials))


def held_out(evaluator: Evaluator, curriculum: Curriculum, metric: Metric, trials: int) -> HeldOut:
    """Scores a curriculum, and having none, on this many held-out trials."""
    values = on_held_out_trials(evaluator, trials).per_trial([curriculum, ()], metric)
    return against_none(evaluator.planner, curriculum, evaluator.weights(metric), values)


def against_none(
    planner: Planner,
    curriculum: Curriculum,
    weights: Mapping[str, float],
    values: np.ndarray,
    defaults: Sequence[RunDefault] = (),
) -> HeldOut:
    """Takes [2, trials] values under these weights: the curriculum's, and those with none."""
    chosen, baseline = values
    return HeldOut.of(
        chosen,
        baseline,
        bounds=metric_bounds(planner, weights, curriculum, defaults),
        baseline_bounds=metric_bounds(planner, weights, (), defaults),
    )


def censored_held_out(
    evaluator: Evaluator, curriculum: Curriculum, metric: Metric, trials: int
) -> HeldOut | None:
    """Like `held_out`, but a miss of the threshold counts as the most steps in the final task.

    Returns:
      None unless the metric has a time to threshold that a miss makes -∞.
    """
    weights = evaluator.weights(metric)
    if weights.keys().isdisjoint(UNCENSORED) or evaluator.info.total_steps:
        return None
    scores = on_held_out_trials(evaluator.quiet(), trials).scores([curriculum, ()])
    values = censored_values(scores, weights, evaluator.info)
    return against_none(evaluator.planner, curriculum, weights, values)


def default_trials(experiment: Experiment) -> int:
    return _DEFAULT_TRIALS.get(experiment.base_learner.kind, 100)


def held_out_scores(
    evaluator: Evaluator, curriculum: Curriculum, metric: Metric, trials: int
) -> HeldOutScores:
    """Scores a search's choice on held-out trials, in the final task and in each test task."""
    weights = evaluator.weights(metric)
    quiet = evaluator.quiet()
    has_threshold = any("threshold" in name or name == "success_rate" for name in weights)
    evaluator.expect(2, "curricula on held-out trials")
    if has_threshold or "max_return" in weights:
        # One lucky evaluation can decide these metrics, and `evaluate` warns if the curves show it.
        on_held_out_trials(evaluator, trials).evaluate([curriculum, ()])
    final = held_out(evaluator, curriculum, metric, trials)
    (score,) = on_held_out_trials(quiet, trials).scores([curriculum])
    success_rate = censored_time = None
    if has_threshold:
        success_rate = held_out(quiet, curriculum, "success_rate", trials)
        censored_time = held_out(quiet, curriculum, "censored_time_to_threshold", trials)
    tests = {}
    censored_tests = {}
    for name in evaluator.experiment.test:
        with evaluator.for_experiment(tested_on(evaluator.experiment, name)) as variant:
            variant.expect(2, f"curricula on the test task {name}")
            tests[name] = held_out(variant, curriculum, metric, trials)
            if censored := censored_held_out(variant, curriculum, metric, trials):
                censored_tests[name] = censored
    return HeldOutScores(
        final=final,
        run_steps=mean_steps(score, evaluator.info),
        success_rate=success_rate,
        censored_time_to_threshold=censored_time,
        tests=tests,
        censored_final=censored_held_out(evaluator, curriculum, metric, trials),
        censored_tests=censored_tests,
    )


def tested_on(experiment: Experiment, name: str) -> Experiment:
    """Returns the experiment with a test task in the final task's place."""
    others = [other for other in (*experiment.finals, *experiment.test) if other != name]
    return experiment.replace(final=name, test=others)


@checked
def compare_curricula(
    experiment: Evaluator | Source,
    curriculum: Sequence[str],
    *,
    against: Iterable[Sequence[str]] = (),
    baselines: Baselines = "all",
    metric: Metric = "regret",
    trials: Annotated[Integer, Field(ge=2)] | None = None,
) -> BaselineComparison:
    """Compares a curriculum with other curricula and with baselines.

    Each is trained for the same total steps, on held-out trials with the same random numbers.

    Args:
      experiment: An experiment, its name or path, or an `Evaluator`, which is left open.
      curriculum: The stages' names.
      against: Other curricula to compare it with.
      baselines: Any of "none", "listed", "uniform", "teacher" and "auto_teacher", or "all". That
        includes the last only where the final task has `easier`.
      metric: A name, weights by name, or a function of a `Result`.
      trials: How many held-out trials. The default suits the learner's cost.

    Returns:
      A comparison that prints as a table and a verdict. It has `chosen`, `others`, `reasons`,
      `verdict`, `recommended` and `trial_data()`.

    Raises:
      InputError: If a stage, a baseline or the metric is unknown.
    """
    with evaluator_for(experiment) as evaluator:
        chosen, *others = map(evaluator.planner.curriculum, [curriculum, *against])
        count = trials or default_trials(evaluator.experiment)
        evaluator.experiment.check_trials(count)
        names = baseline_names(baselines, evaluator.experiment.has_variants)
        with EqualSteps(evaluator, chosen, metric, count, names) as equal:
            return equal.comparison(others)


def baseline_names(baselines: Baselines, has_variants: bool) -> list[str]:
    """Checks a user's choice of baselines, and returns their names in the usual order."""
    words = baselines.split(",") if isinstance(baselines, str) else baselines
    names = {keyword("baseline", word, [*BASELINES, "all"]) for word in words if word.strip()}
    if "all" in names:
        names |= BASELINES.keys() - (set() if has_variants else {"auto_teacher"})
    return [name for name in BASELINES if name in names]


class EqualSteps(contextlib.ExitStack):
    """An experiment's held-out trials with `total_steps`: by default, a curriculum's mean total."""

    def __init__(
        self,
        evaluator: Evaluator,
        chosen: Curriculum,
        metric: Metric,
        trials: int,
        baselines: Sequence[str],
    ) -> None:
        super().__init__()
        self._chosen = chosen
        self._metric = metric
        self._trials = trials
        self._baselines = baselines
        self._experiment = evaluator.experiment
        self._reason = ""
        self._weights = evaluator.weights(metric)
        self.total_steps = evaluator.experiment.total_steps or _mean_total(evaluator, chosen)
        self.evaluator: Evaluator | None = None
        try:
            if not evaluator.experiment.total_steps:
                variant = evaluator.experiment.replace(total_steps=self.total_steps)
                evaluator = self.enter_context(evaluator.for_experiment(variant))
            self.evaluator = on_held_out_trials(evaluator, trials)
        except InputError as error:
            self._reason = _cause(error)

    def comparison(
        self, others: Sequence[Curriculum] = (), *, search_steps: int = 0
    ) -> BaselineComparison:
        """Trains the baselines and `others`. `search_steps` were spent to choose the curriculum."""
        named = {name: self._baseline(name) for name in self._baselines}
        named |= {label(other): other for other in others}
        reasons = dict(self._obstacles(named))
        standings = self.standings({name: c for name, c in named.items() if name not in reasons})
        return BaselineComparison(
            metric=metric_name(self._metric),
            total_steps=self.total_steps,
            trials=self._trials,
            chosen=standings.get(CHOSEN),
            others={name: standings.get(name) for name in named},
            reasons=reasons,
            counts_cost=bool(self._weights) and "jumpstart" not in self._weights,
            search_steps=search_steps,
            data=self._trial_data(standings) if standings else None,
        )

    def _trial_data(self, standings: Mapping[str, CurriculumScore]) -> TrialData:
        assert self.evaluator
        curricula = [standing.curriculum for standing in standings.values()]
        quiet = self.evaluator.quiet()
        results = quiet.evaluate(curricula)
        values = quiet.per_trial(curricula, self._metric)
        tables = {
            name: np.array([r.per_trial[name] for r in results]) for name in results[0].per_trial
        }
        tables = {metric_name(self._metric): values} | tables
        curves = np.array([result.evaluations for result in results])
        return TrialData(
            values={
                k: dict(zip(standings, x[..., None].astype(float), strict=True))
                for k, x in tables.items()
            },
            steps=np.asarray(results[0].actions)[0].cumsum().astype(np.int64),
            curves=dict(zip(standings, curves[:, :, None].astype(float), strict=True)),
        )

    def standings(self, named: Mapping[str, Curriculum]) -> dict[str, CurriculumScore]:
        """Returns the chosen curriculum's first, and then those of the others."""
        if not self.evaluator:
            return {}
        named = {CHOSEN: self._chosen, **named}
        self.evaluator.expect(len(named), "curricula at equal steps")
        results = self.evaluator.evaluate(named.values())
        values = self.evaluator.per_trial(named.values(), self._metric)
        bounds = metric_bounds(self.evaluator.planner, self._weights, self._chosen)
        return {
            name: CurriculumScore.of(
                result.curriculum, row, values[0], result.per_trial["success_rate"], bounds
            )
            for name, result, row in zip(named, results, values, strict=True)
        }

    def _baseline(self, name: str) -> Curriculum:
        special: dict[str, Curriculum] = {role: (stage,) for stage, role in MIXING_ROLES.items()}
        return {"listed": self._experiment.sources, **special}.get(name, ())

    def _obstacles(self, named: Mapping[str, Curriculum]) -> Iterator[tuple[str, str]]:
        for name, curriculum in named.items():
            mixes_all = name in MIXING_ROLES.values()
            if not self.evaluator:
                yield name, self._reason
            elif mixes_all and "jumpstart" in self._weights:
                yield name, "it trains on the final task from the start, and so has no jumpstart"
            elif mixes_all and curriculum[0] in self._experiment.by_name:
                yield name, f"a task is named {curriculum[0]}"
            else:
                try:
                    list(map(self.evaluator.planner.plan, curriculum))
                except InputError as error:
                    yield name, _cause(error)


def _cause(error: InputError) -> str:
    """Returns an error's text without its stage, which the user may never have named."""
    return str(error).partition("': ")[2] or str(error)


def _mean_total(evaluator: Evaluator, curriculum: Curriculum) -> int:
    evaluator.expect(1)
    (score,) = evaluator.scores([curriculum])
    return mean_steps(score, evaluator.info)


def mean_steps(score: Score, info: ExperimentInfo) -> int:
    """Returns the mean learning steps of one trial: a curriculum and then a final task."""
    rows = metrics_of(score.summary, score.source_steps, info)
    return max(1, round(float((rows["source_steps"] + rows["final_steps"]).mean())))
