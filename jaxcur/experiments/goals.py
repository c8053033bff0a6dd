"""Fills in the defaults of a final task's targets: its threshold, and the scale of regret."""

import math

from jaxcur.envs.capabilities import Levelled
from jaxcur.envs.return_bounds import best_possible, goal_out_of_reach, return_bounds
from jaxcur.envs.task import Task
from jaxcur.experiments.settings import MetricSettings
from jaxcur.tasks.target import Goals, reaches

_SLACK = 0.05


def goals_for(task: Task, given: MetricSettings, total_steps: int | None) -> Goals:
    in_steps = bool(task.steps or total_steps)
    floor, target = return_scale(task, given)
    threshold = (
        _first(default_threshold(task), target) if given.threshold is None else given.threshold
    )
    if floor > target:
        floor = math.nan  # Regret would change its sign.
    elif in_steps and math.isnan(target - floor):
        target = _first(target, 0)  # Any scale ranks curricula alike.
        floor = target - 1
    counts = (1, 1) if in_steps else (given.jumpstart_episodes, given.evaluate_every)
    return Goals(counts[0], counts[1], target, floor, threshold)


def default_threshold(task: Task) -> float:
    """Returns the task's own, or NaN. One that no policy reaches gives way to one near the best."""
    if task.steps and task.until is not None:
        return task.until
    own = _first(task.spec.solved_at)
    best = None if math.isnan(own) or goal_out_of_reach(task) else best_possible(task)
    if best is None or reaches(best, own):
        return own
    if isinstance(task.domain, Levelled):
        near = task.domain.threshold_for(best)
    else:
        near = float(f"{best - _SLACK * abs(best):.3g}")
    # Where no reward is within reach, doing nothing must not count as solving it.
    return own if near <= return_scale(task, MetricSettings())[0] else near


def return_scale(task: Task, given: MetricSettings) -> tuple[float, float]:
    """Returns the floor and the target of regret, or NaN."""
    worst, best = task.spec.return_range
    floor, target = _first(given.regret_floor, worst), _first(given.regret_target, best)
    return (
        _first(task.worst_return) if math.isnan(floor) else floor,
        _first(task.optimal_return) if math.isnan(target) else target,
    )


def possible_returns(task: Task, given: MetricSettings) -> tuple[float, float]:
    """Returns the least and the greatest return, which no confidence interval may leave.

    If the task has no such bounds, the user's `regret_floor` and `regret_target` stand in.
    """
    low, high = return_bounds(task)
    floor, target = given.regret_floor, given.regret_target
    if math.isinf(high - low) and floor is not None and target is not None:
        return floor, target
    return low, high


def _first(*values: float | None) -> float:
    return next(
        (value for value in values if value is not None and not math.isnan(value)), math.nan
    )
