"""The returns that an episode of a task can have, which no interval may leave."""

import math

import numpy as np

from jaxcur.envs.built_in import BuiltInDomain
from jaxcur.envs.task import Task


def return_bounds(task: Task) -> tuple[float, float]:
    """Returns the least and the greatest return of one episode, each infinite if it is unknown.

    A built-in domain may give them through a method `return_bounds(max_steps)`. They are wider than
    the scale of regret, which runs between the mean returns of the worst and the best policy.
    """
    worst, best = task.spec.return_range
    low, high = -math.inf if worst is None else worst, math.inf if best is None else best
    is_built_in = isinstance(task.domain, BuiltInDomain)
    declared = task.domain.return_bounds(task.max_steps) if is_built_in else None
    if task.vary:  # Its episodes are in other tasks, whose maps or time limits may differ.
        return (-math.inf, math.inf) if declared else (low, high)
    if declared:
        return declared
    if math.isfinite(high - low) or not (listing := task.listing):
        return low, high
    worst, best = task.worst_return, task.optimal_return
    if worst is None or best is None:  # Noise only chooses among the listed transitions.
        worst, best = (listing.extreme_return(task.max_steps, pick) for pick in (np.min, np.max))
    return max(low, worst), min(high, best)
