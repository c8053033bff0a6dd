"""The range of each of a task's variables, which tiles span and by which a map's are scaled."""

import numpy as np

from jaxcur.envs.capabilities import Sampled
from jaxcur.envs.protocol import Variable
from jaxcur.envs.task import Task, VariableSettings, once_per_task
from jaxcur.errors import InputError, located
from jaxcur.validation import validated

_MOST_STEPS_SAMPLED = 1000  # In one episode.


@once_per_task
def inputs_of(task: Task) -> dict[int, Variable]:
    """Returns the variables that a task uses, by their column in an observation.

    Each has its final range and width: the task's, or else the domain's as states or play correct
    them. Raises `InputError` for a variable without bounds.
    """
    inputs = {}
    for column, variable in enumerate(task.domain.variables):
        if task.variables is not None and variable.name not in task.variables:
            continue
        chosen = (task.variables or {}).get(variable.name, VariableSettings())
        low, high = chosen.range or _default_range(task, column, variable)
        width = chosen.width or variable.width
        with located(f"task {task.name!r}: variable {variable.name!r}"):
            if not np.isfinite([low, high]).all():
                raise InputError("it has no bounds; give it a range under `variables`")
            validated(VariableSettings, {"range": [low, high], "width": width})
        inputs[column] = Variable(variable.name, low, high, width, categories=variable.categories)
    return inputs


def sampled_reach(task: Task, column: int) -> float:
    """Returns a bound on a variable's magnitude under random play, in a `Sampled` domain.

    The bound is a power of two, which is likely to be the same in similar tasks.
    """
    greatest = np.nanmax(abs(_samples(task)[:, column]))
    return float(2.0 ** np.ceil(np.log2(max(greatest, 2.0**-10))))


def _default_range(task: Task, column: int, variable: Variable) -> tuple[float, float]:
    if isinstance(task.domain, Sampled) and not variable.categories:
        return _widened(task, column, variable)
    if not variable.fit:
        return variable.low, variable.high
    values = task.listing.observations[:, column] if task.listing else np.array([])
    present = values[~np.isnan(values)].tolist() or [variable.low, variable.high]
    low, high = min(present), max(present)
    return low, high + 1 if low == high else high


def _widened(task: Task, column: int, variable: Variable) -> tuple[float, float]:
    """A library's bounds can be wrong, so they are widened to what random actions reach."""
    low, high = variable.low, variable.high
    seen, reach = _samples(task)[:, column], sampled_reach(task, column)
    guesses, slack = task.domain.guesses_bounds, 1e-5 * reach
    if (seen < low - slack).any() or (guesses and np.isinf(low)):
        low = -reach
    if (seen > high + slack).any() or (guesses and np.isinf(high)):
        high = reach
    return float(low), float(high + 1 if low == high else high)


@once_per_task
def _samples(task: Task) -> np.ndarray:
    return task.domain.sample_observations(min(task.max_steps, _MOST_STEPS_SAMPLED))
