"""Measures the episodes that a task needs for an untrained agent to converge."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxcur import limits
from jaxcur.domains.task import Task
from jaxcur.errors import InputError
from jaxcur.evaluation.evaluator import Evaluator
from jaxcur.experiments.experiment import Experiment

CONVERGED_SHARE = 0.9
_ROUND_NUMBERS = (10, 15, 20, 30, 40, 60, 80)


class Calibration(NamedTuple):
    episodes: int | None  # None if even the most are too few.
    goal: float  # The greedy return that counts as converged.
    mean_return: float  # Of the last evaluation phase, after `episodes` or else the most.


def calibrate(experiment: Experiment, task: Task, *, most: int, tolerance: float) -> Calibration:
    """Trains anew for each length, because ε falls in step with the number of episodes.

    With a known optimum, `CONVERGED_SHARE` of the trials must end within `tolerance` of it.
    Otherwise the mean must come that close to the mean after the most episodes.
    """

    if not 0 <= tolerance < math.inf:
        raise InputError(f"tolerance should be a number, 0 or more, not {tolerance}")
    what = "trials times episodes"
    limits.enforce(experiment.trials * most, limits.TRIAL_EPISODES, what, "lower one of them")

    def last_evaluations(episodes: int) -> np.ndarray:
        alone = dataclasses.replace(task, episodes=episodes)
        single = experiment.replace(tasks=[alone], final=task.name, max_length=0)
        (result,) = Evaluator(single).evaluate([()])
        assert result.evaluations is not None
        return np.where(np.isnan(result.per_trial["jumpstart"]), -np.inf, result.evaluations[:, -1])

    known = task.optimal_return
    best = float(last_evaluations(most).mean()) if known is None else known
    goal = best - tolerance * abs(best)
    ladder = [
        number * 10**power for power in range(int(math.log10(most))) for number in _ROUND_NUMBERS
    ]
    for episodes in [*(rung for rung in ladder if rung < most), most]:
        returns = last_evaluations(episodes)
        share = np.mean((returns.mean() if known is None else returns) >= goal)
        if share >= CONVERGED_SHARE:
            return Calibration(episodes, goal, float(returns.mean()))
    return Calibration(None, goal, float(returns.mean()))
