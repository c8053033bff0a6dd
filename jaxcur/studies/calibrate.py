"""Measures the episodes that a task needs for an untrained agent to converge."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from jaxcur import limits
from jaxcur.domains.task import Task
from jaxcur.execution.evaluator import Evaluator
from jaxcur.experiments.experiment import Experiment
from jaxcur.validation import Count, Number, checked

CONVERGED_SHARE = 0.9
_ROUND_NUMBERS = (10, 15, 20, 30, 40, 60, 80)


class Calibration(NamedTuple):
    episodes: int | None  # None if even the most are too few.
    goal: float  # The greedy return that counts as converged.
    mean_return: float  # Of the last evaluation phase, after `episodes` or else the most.
    diverged: int = 0  # Trials, at that length. Then nothing has converged.


@checked
def calibrate(
    experiment: Experiment, task: Task, *, most: Count, tolerance: Annotated[Number, Field(ge=0)]
) -> Calibration:
    """Trains anew for each length, because ε falls in step with the number of episodes.

    With a known optimum, `CONVERGED_SHARE` of the trials must end within `tolerance` of it.
    Otherwise the mean must come that close to the mean after the most episodes.
    """
    what = "trials times episodes"
    limits.enforce(experiment.trials * most, limits.TRIAL_EPISODES, what, "lower one of them")

    def last_returns(episodes: int) -> np.ndarray:
        single = experiment.replace(tasks=[task.lasting(episodes)], final=task.name, max_length=0)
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
