"""Evaluates every curriculum, and takes any missing settings of the metrics from the runs.

A learning curve does not depend on the threshold or on the scale of regret. So without those
settings the curricula train once, with their curves kept, and the metrics are computed from those.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jaxcur import limits
from jaxcur.errors import warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import Source, experiment_of
from jaxcur.experiments.settings import return_scale
from jaxcur.learners.curves import Curve
from jaxcur.search.execution.evaluator import Evaluator
from jaxcur.search.execution.scheduler import device_for
from jaxcur.search.experiment_info import ExperimentInfo
from jaxcur.search.metrics import OF_THE_STAGE, SUMMARY, metrics_of, summarize
from jaxcur.search.planning import Planner
from jaxcur.search.report.text_tables import RunDefault
from jaxcur.search.results.lookup_table import Table
from jaxcur.search.results.scorer import Result, Score
from jaxcur.search.space import Curriculum
from jaxcur.search.studies.estimate import announce, trial_steps
from jaxcur.tasks.target import Goals
from jaxcur.xla.device import DeviceChoice

_WINDOW, _WINDOW_ON_A_CARD = 2**12, 2**15  # Curricula in memory at once.

_MOST_CURRICULA, _MOST_POINTS = 4096, 2**24  # Of the curves that are in memory at once.
_THRESHOLD_SHARE = 0.9
_THRESHOLD_RULE = (
    f"{_THRESHOLD_SHARE:.0%} of the way from the lowest mean return to the best that a curriculum "
    "reaches in all trials"
)
_NO_EVALUATIONS = "the learner gives no evaluations"
_ALL_DIVERGED = "the weights diverged in every curriculum"


def exhaust(experiment: Evaluator | Source, *, progress: bool = False) -> Table:
    """Evaluates every curriculum up to the experiment's maximum length.

    Args:
      experiment: An experiment, its name or path, or an `Evaluator`, which is left open.
      progress: Whether to show a bar.

    Returns:
      A `Table` of all results, on which any search runs without training.

    Raises:
      InputError: If there are too many curricula.
      TrainingError: If the learner raises an error. A store keeps what had finished.
    """
    with _evaluator_for(experiment) as opened, opened.showing_bar(progress) as evaluator:
        count = check_size(evaluator.info)
        loaded = evaluator.experiment
        announce(evaluator, steps=count * loaded.trials * trial_steps(loaded, 1))
        evaluator.expect(count)
        table = Table.collect(evaluator.info, _all_scores(evaluator))
    if all(table.all_tie(metric) for metric in ("jumpstart", "regret_raw") if _has(table, metric)):
        warn(f"{table.info.name}: all {len(table):,} curricula tie in the final task's returns")
    return table


def _evaluator_for(source: Evaluator | Source) -> contextlib.AbstractContextManager[Evaluator]:
    if isinstance(source, Evaluator):
        return contextlib.nullcontext(source)
    experiment = experiment_of(source)
    return Evaluator(experiment, device=device_to_exhaust(experiment, "auto"))


def device_to_exhaust(experiment: Experiment, asked: str | DeviceChoice) -> DeviceChoice:
    """Chooses the device for all curricula. Curricula that give the same agent count as one."""
    planner = Planner(experiment)
    check_size(planner.info)
    return device_for(planner, asked, sum(which_are_intact(experiment)))


@functools.lru_cache(maxsize=8)
def which_are_intact(experiment: Experiment) -> list[bool]:
    """Returns for each curriculum whether its agent remembers all of it."""
    planner = Planner(experiment)
    return [
        planner.remembered(curriculum) == curriculum for curriculum in planner.space.curricula()
    ]


def _has(table: Table, metric: str) -> bool:
    return metric not in table.info.missing


def check_size(info: ExperimentInfo) -> int:
    """Returns the number of curricula, if they are few enough to exhaust."""
    count = info.space.size
    advice = "lower max_length, or search with the surrogate algorithm"
    limits.enforce(count, limits.EXHAUSTIVE_CURRICULA, "curricula", advice)
    what, advice = "curricula times trials", "lower max_length or trials"
    limits.enforce(count * info.trials, limits.CURRICULUM_TRIALS, what, advice)
    return count


def _all_scores(evaluator: Evaluator) -> Iterator[tuple[Curriculum, Score]]:
    """The curricula in which nothing is erased go first. The rest reuse their runs."""
    info, report = evaluator.info, evaluator.progress
    is_intact = which_are_intact(evaluator.experiment)
    size = _WINDOW if evaluator.device == "cpu" else _WINDOW_ON_A_CARD
    # Progress follows the training, so that the estimate of the time left holds.
    weight = check_size(info) / sum(is_intact)
    scaled = evaluator.with_progress(report and (lambda count: report(count * weight)))
    for intact, scorer in [(True, scaled), (False, evaluator.quiet())]:
        curricula = itertools.compress(info.space.curricula(), map(intact.__eq__, is_intact))
        while window := list(itertools.islice(curricula, size)):
            yield from zip(window, scorer.scores(window, in_order=True), strict=True)


@dataclasses.dataclass
class _Extremes:
    """What the runs have shown of one final task. Each field is NaN until a run has shown it."""

    lowest_return: float = math.nan
    highest_return: float = math.nan
    lowest_mean: float = math.nan  # The lowest point of any curriculum's mean learning curve.
    # The highest return that one curriculum reaches in all its trials, in any evaluation of each.
    highest_reliable: float = math.nan

    def add(self, returns: np.ndarray, evaluations: np.ndarray | None) -> None:
        """Takes one curriculum's [trials, episodes] returns and [trials, phases] evaluations."""
        self.lowest_return = np.fmin(self.lowest_return, float(returns.min()))
        self.highest_return = np.fmax(self.highest_return, float(returns.max()))
        self.lowest_mean = np.fmin(self.lowest_mean, returns.mean(axis=0, dtype=np.float64).min())
        if evaluations is not None:
            reliable = float(evaluations.max(axis=1).min())
            self.highest_reliable = np.fmax(self.highest_reliable, reliable)

    def threshold(self) -> float:
        """Returns a threshold that some curriculum passes in all trials, with room to spare."""
        progress = max(0.0, self.highest_reliable - self.lowest_mean)
        return self.highest_reliable - (1 - _THRESHOLD_SHARE) * progress


def exhaust_with_defaults(evaluator: Evaluator) -> tuple[Table, list[RunDefault]]:
    """Evaluates every curriculum under every metric, whether or not its settings were given.

    Args:
      evaluator: On the search's own trials, which alone decide the defaults.

    Returns:
      The table, and the settings that were taken from the runs. For other trials to be measured by
      the same settings, evaluate them with `evaluate_with_defaults`.
    """
    experiment = evaluator.experiment
    if not any(_lacks_settings(experiment, final) for final in experiment.finals):
        return exhaust(evaluator), []
    defaults = [
        default
        for final, extremes in _train_all(evaluator).items()
        for default in _defaults_of(experiment, final, extremes)
    ]
    goals = _goals_with(experiment, defaults)
    summaries = []
    quiet = evaluator.quiet()
    table = exhaust(quiet)
    one_per_agent = [table.info.space.at(index) for index in table.distinct().tolist()]
    for curricula in _windows(experiment, one_per_agent):
        pairs = zip(quiet.evaluate(curricula), table.scores(curricula), strict=True)
        summaries += [_summary(result, score, goals) for result, score in pairs]
    return table.with_summaries(np.array(summaries)), defaults


def evaluate_with_defaults(
    evaluator: Evaluator, curricula: Sequence[Curriculum], defaults: Sequence[RunDefault]
) -> list[Result]:
    """Calls `Evaluator.evaluate` once, and computes the metrics with the given defaults.

    Args:
      evaluator: On any trials of the experiment.
      curricula: The curricula to train.
      defaults: From `exhaust_with_defaults`.

    Returns:
      A result for each curriculum.
    """
    results = evaluator.evaluate(curricula)
    if not defaults:
        return results
    goals = _goals_with(evaluator.experiment, defaults)
    measured = []
    for result, score in zip(results, evaluator.scores(curricula), strict=True):
        per_trial = metrics_of(_summary(result, score, goals), score.source_steps, evaluator.info)
        measured.append(dataclasses.replace(result, per_trial=per_trial))
    return measured


def _known_scale(experiment: Experiment, final: str) -> tuple[float, float]:
    """Returns the floor and the target of regret. NaN stands for one that the runs must give."""
    floor, target = return_scale(experiment.by_name[final], experiment.metrics)
    return math.nan if floor > target else floor, target


def _lacks_settings(experiment: Experiment, final: str) -> bool:
    threshold = experiment.goals_by_final[final].threshold
    return any(map(math.isnan, (*_known_scale(experiment, final), threshold)))


def _train_all(evaluator: Evaluator) -> dict[str, _Extremes]:
    """Trains every run that `exhaust` needs, and returns the extremes in each final task."""
    experiment = evaluator.experiment
    # A curriculum in which a stage is erased has the same runs as shorter curricula.
    intact = list(
        itertools.compress(evaluator.info.space.curricula(), which_are_intact(experiment))
    )
    extremes = {final: _Extremes() for final in experiment.finals}
    with evaluator.showing_bar(wanted=False):
        announce(evaluator, steps=len(intact) * experiment.trials * trial_steps(experiment, 1))
        evaluator.expect(len(intact))
        for curricula in _windows(experiment, intact):
            for result in evaluator.evaluate(curricula):
                if result.diverged:
                    continue
                for stage in result.stages[len(result.curriculum) :]:
                    assert stage.returns is not None
                    extremes[stage.name].add(stage.returns, stage.evaluations)
    return extremes


def _windows(
    experiment: Experiment, curricula: Sequence[Curriculum]
) -> Iterator[Sequence[Curriculum]]:
    points = experiment.trials * max(task.episodes or 1 for task in experiment.tasks)
    size = max(1, min(_MOST_CURRICULA, _MOST_POINTS // points))
    for first in range(0, len(curricula), size):
        yield curricula[first : first + size]


def _defaults_of(experiment: Experiment, final: str, extremes: _Extremes) -> Iterator[RunDefault]:
    """Yields a value for each setting that one final task lacks."""

    def default(key: str, value: float, rule: str) -> RunDefault:
        if math.isnan(extremes.lowest_return):
            return RunDefault(final, key, math.nan, _ALL_DIVERGED)
        return RunDefault(final, key, value, rule)

    if math.isnan(experiment.goals_by_final[final].threshold):
        threshold = _rounded(extremes.threshold())
        rule = _NO_EVALUATIONS if math.isnan(threshold) else _THRESHOLD_RULE
        yield default("threshold", threshold, rule)
    floor, target = _known_scale(experiment, final)
    if math.isnan(target):
        target = _rounded(extremes.highest_return)
        rule = "the highest return"
        if target <= floor:
            target = floor + 1
            rule = "1 above regret_floor, since no return is above that"
        yield default("regret_target", target, rule)
    if math.isnan(floor):
        floor = _rounded(extremes.lowest_return)
        rule = "the lowest return"
        if floor >= target:
            floor = target - 1
            rule = "1 below regret_target, since no return is below that"
        yield default("regret_floor", floor, rule)


def _rounded(value: float) -> float:
    """Six digits can be typed into [metrics], and err by less than `reaches` allows for."""
    return float(f"{value:.6g}")


def _goals_with(experiment: Experiment, defaults: Sequence[RunDefault]) -> dict[str, Goals]:
    """Returns each final task's goals, completed by the defaults."""
    goals = {}
    for final, incomplete in experiment.goals_by_final.items():
        # A task in steps has a stand-in for an unknown scale, which may hide a floor that is known.
        floor, target = _known_scale(experiment, final)
        settings = {"regret_floor": floor, "regret_target": target}
        settings |= {default.key: default.value for default in defaults if default.final == final}
        goals[final] = dataclasses.replace(incomplete, **settings)  # type: ignore[arg-type]
    return goals


def _summary(result: Result, score: Score, goals: Mapping[str, Goals]) -> np.ndarray:
    """Returns the score's summary under other goals, from the same curriculum's curves."""
    old_summaries = score.summary.reshape(len(goals), len(SUMMARY), -1)
    summaries = []
    for stage, old in zip(result.stages[len(result.curriculum) :], old_summaries, strict=True):
        diverged = np.isnan(old[SUMMARY.index("jumpstart")])
        curve = Curve(stage.returns, stage.actions, stage.evaluations, diverged)
        summary = summarize(curve, goals[stage.name])
        summary[OF_THE_STAGE] = old[OF_THE_STAGE]
        summaries.append(summary)
    return np.concatenate(summaries)
