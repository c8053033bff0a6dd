"""What is possible in a task: the bounds of its returns, and the distance to its goal."""

import math

from jaxcur.envs.built_in import BuiltInDomain
from jaxcur.envs.capabilities import Levelled, PythonEnvironment
from jaxcur.envs.maps import GridMap
from jaxcur.envs.task import Task, once_per_task


def return_bounds(task: Task) -> tuple[float, float]:
    """Returns the least and the greatest return of one episode, each infinite if it is unknown.

    No confidence interval may leave these bounds. They are wider than the scale of regret, which
    runs between the mean returns of the worst and the best policy.
    """
    worst, best = task.spec.return_range
    low = -math.inf if worst is None else worst
    high = math.inf if best is None else best
    is_built_in = isinstance(task.domain, BuiltInDomain)
    declared = task.domain.return_bounds(task.max_steps) if is_built_in else None
    if task.vary:  # Episodes are then in other tasks, whose maps or time limits may differ.
        return (-math.inf, math.inf) if declared else (low, high)
    if declared:
        return declared
    if math.isfinite(high - low) or not (listing := task.listing):
        return low, high
    worst, best = task.worst_return, task.optimal_return
    if worst is None or best is None:  # Noise only chooses among the listed transitions.
        worst = listing.worst_return(task.max_steps)
        best = listing.best_return(task.max_steps)
    return max(low, worst), min(high, best)


@once_per_task
def best_possible(task: Task) -> float | None:
    """Returns a bound that no policy's expected return exceeds, or None if none is known."""
    if isinstance(task.domain, Levelled):
        return task.domain.best_return()
    declared = task.spec.return_range[1]
    return task.optimal_return if declared is None else declared


@once_per_task
def steps_to_goal(task: Task) -> float | None:
    """Returns the fewest steps to the goal, which may be infinite, or None if that is unknown."""
    if isinstance(task.domain, PythonEnvironment):
        return task.domain.fewest_steps()
    if isinstance(task.domain, GridMap) and task.listing:
        return task.listing.distance(task.domain.at_goal(task.listing.states))
    return None


def goal_out_of_reach(task: Task) -> bool:
    """Returns whether the goal is known to be more than `max_steps` steps away."""
    return (steps_to_goal(task) or 0) > task.max_steps
