"""The values that a metric can have in one trial, which no interval may leave."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxcur.experiments.settings import goals_for, possible_returns
from jaxcur.search.planning import Planner
from jaxcur.search.report.study import RunDefault
from jaxcur.search.stage import Curriculum
from jaxcur.stats import RATE, UNBOUNDED, Interval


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
    if taken := {each.key: each.value for each in defaults if each.final == final}:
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
