"""Measures the episodes or steps that a task needs for an untrained agent to converge."""

import dataclasses
import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from jaxcur import limits
from jaxcur.envs.task import Task
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.settings import MetricSettings
from jaxcur.search.execution.evaluator import Evaluator
from jaxcur.tasks.target import reaches
from jaxcur.validation import Count, Number, checked

CONVERGED_SHARE = 0.9
_ROUND_NUMBERS = (10, 15, 20, 30, 40, 60, 80)


class Calibration(NamedTuple):
    episodes: int | None  # None if even the most are too few.
    goal: float  # The greedy return that counts as converged.
    mean_return: float  # Of the last evaluation phase, after `episodes` or else the most.
    diverged: int = 0  # Trials, at that length. Then nothing has converged.
    steps: int | None = None  # In place of `episodes`, for a task in steps.


@checked
def calibrate(
    experiment: Experiment,
    task: Task,
    *,
    most: Count,
    tolerance: Annotated[Number, Field(ge=0)],
) -> Calibration:
    """Trains anew for each length, because ε falls in step with the number of episodes.

    With a known optimum, `CONVERGED_SHARE` of the trials must end within `tolerance` of it.
    Otherwise the mean must come that close to the mean after the most episodes.
    """
    what = "trials times episodes"
    limits.enforce(experiment.trials * most, limits.TRIAL_EPISODES, what, "lower one of them")

    def last_returns(episodes: int) -> np.ndarray:
        single = alone(experiment, task.lasting(episodes))
        with Evaluator(single) as evaluator:
            (result,) = evaluator.evaluate([()])
        assert result.evaluations is not None
        return np.where(np.isnan(result.per_trial["jumpstart"]), np.nan, result.evaluations[:, -1])

    known = task.optimal_return
    longest = last_returns(most) if known is None else np.array([known])
    if diverged := int(np.isnan(longest).sum()):
        return Calibration(None, math.nan, math.nan, diverged)
    goal = float(longest.mean() - tolerance * abs(longest.mean()))
    ladder = [
        number * 10**power for power in range(int(math.log10(most))) for number in _ROUND_NUMBERS
    ]
    for episodes in [*(rung for rung in ladder if rung < most), most]:
        returns = last_returns(episodes)
        if diverged := int(np.isnan(returns).sum()):
            return Calibration(None, goal, math.nan, diverged)
        if np.mean((returns.mean() if known is None else returns) >= goal) >= CONVERGED_SHARE:
            return Calibration(episodes, goal, float(returns.mean()))
    return Calibration(None, goal, float(returns.mean()))


@checked
def calibrate_steps(
    evaluator: Evaluator, *, tolerance: Annotated[Number, Field(ge=0)]
) -> Calibration:
    """Takes an evaluator of one task, from `alone`, and finds the first phase that has converged.

    The goal is the task's `until`. Without it, it is within `tolerance` of the best possible
    return or, where that is unknown, of the best phase's mean.
    """
    (result,), (task,) = evaluator.evaluate([()]), evaluator.experiment.tasks
    assert result.evaluations is not None and result.actions is not None
    if result.diverged:
        return Calibration(None, math.nan, math.nan, result.diverged)
    means = result.evaluations.mean(axis=0)
    known = task.spec.return_range[1]
    known = task.optimal_return if known is None else known
    best = means.max() if known is None else known
    goal = float(best - tolerance * abs(best)) if task.until is None else task.until
    scores = means[None] if known is None and task.until is None else result.evaluations
    converged = np.maximum.accumulate(reaches(scores, goal), axis=1).mean(axis=0) >= CONVERGED_SHARE
    if not converged.any():
        return Calibration(None, goal, float(means[-1]))
    phase = converged.argmax()
    steps = int(result.actions[:, : phase + 1].sum(axis=1).max())
    return Calibration(None, goal, float(means[phase]), steps=steps)


def alone(experiment: Experiment, task: Task) -> Experiment:
    """Returns an experiment of one task, without the targets that suit the final task."""
    pace = {"evaluation_episodes", "evaluate_steps" if task.steps else "evaluate_every"}
    metrics = MetricSettings(**experiment.metrics.model_dump(include=pace, exclude_unset=True))
    task = task if task.steps or task.until is None else dataclasses.replace(task, until=None)
    task = dataclasses.replace(task, easier=None, vary=None) if task.has_axes else task
    cleared = {"test": (), "total_steps": None, "max_length": 0, "metrics": metrics}
    return experiment.replace(tasks=[task], final=task.name, **cleared)
