"""Scores on trials that had no part in a choice. The best of many noisy means is too high."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxcur.experiments.experiment import Experiment
from jaxcur.search.execution.bars import expect, silenced
from jaxcur.search.execution.evaluator import Evaluator
from jaxcur.search.planning import Planner
from jaxcur.search.report.study import RunDefault
from jaxcur.search.results.held_out_scores import HeldOut
from jaxcur.search.results.scorer import UNCENSORED, Metric, censored_values
from jaxcur.search.stage import Curriculum
from jaxcur.search.studies.metric_bounds import metric_bounds

# Each purpose has trials of its own, beyond any that `limits.TRIALS` lets a search use.
HELD_OUT_START, RACE_START = 1_000_000, 2_000_000
_DEFAULT_TRIALS = {"ppo": 20, "sb3": 10}  # Fewer than usual, where a trial is expensive.


def on_held_out_trials(evaluator: Evaluator, trials: int) -> Evaluator:
    return evaluator.on_trials(range(HELD_OUT_START, HELD_OUT_START + trials))


def held_out(evaluator: Evaluator, curriculum: Curriculum, metric: Metric, trials: int) -> HeldOut:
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
    with silenced(evaluator):
        scores = on_held_out_trials(evaluator, trials).scores([curriculum, ()])
    values = censored_values(scores, weights, evaluator.info)
    return against_none(evaluator.planner, curriculum, weights, values)


def default_trials(experiment: Experiment) -> int:
    return _DEFAULT_TRIALS.get(experiment.base_learner.kind, 100)


def on_test_tasks(
    evaluator: Evaluator, curriculum: Curriculum, metric: Metric, trials: int
) -> tuple[dict[str, HeldOut], dict[str, HeldOut]]:
    """Scores a curriculum with each test task in the final task's place.

    Returns:
      The results of `held_out` by test task, and those of `censored_held_out` where it has any.
    """
    scores, censored_scores = {}, {}
    for name in evaluator.experiment.test:
        with evaluator.for_experiment(tested_on(evaluator.experiment, name)) as variant:
            expect(variant.progress, 2, f"curricula on the test task {name}")
            scores[name] = held_out(variant, curriculum, metric, trials)
            if censored := censored_held_out(variant, curriculum, metric, trials):
                censored_scores[name] = censored
    return scores, censored_scores


def tested_on(experiment: Experiment, name: str) -> Experiment:
    others = [each for each in (*experiment.finals, *experiment.test) if each != name]
    return experiment.replace(final=name, test=others)
