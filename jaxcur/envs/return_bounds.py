"""The returns that an episode of a task can have, which no interval may leave."""

import math

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.envs.traits import BuiltInDomain


def return_bounds(task: Task) -> tuple[float, float]:
    """Returns the least and the greatest return of one episode, each infinite if it is unknown.

    A built-in domain may give them through a method `return_bounds(max_steps)`. They are wider than
    the scale of regret, which runs between the mean returns of the worst and the best policy.
    """
    worst, best = task.traits.return_range
    low, high = -math.inf if worst is None else worst, math.inf if best is None else best
    has_own = isinstance(task.domain, BuiltInDomain) and hasattr(task.domain, "return_bounds")
    if task.vary:  # Its episodes are in other tasks, whose maps or time limits may differ.
        return (-math.inf, math.inf) if has_own else (low, high)
    if has_own:
        return task.domain.return_bounds(task.max_steps)
    if math.isfinite(high - low) or not (listing := task.listing):
        return low, high
    worst, best = task.worst_return, task.optimal_return
    if worst is None or best is None:  # Noise only chooses among the listed transitions.
        worst, best = (listing.extreme_return(task.max_steps, pick) for pick in (np.min, np.max))
    return max(low, worst), min(high, best)
