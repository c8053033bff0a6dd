"""The scale on which PPO's network gives continuous actions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.envs.action_bounds import typical_range
from jaxcur.envs.task import Task
from jaxcur.learners.actors import spanning
from jaxcur.xla.arrays import Tree


class ActionScale(NamedTuple):
    """An output x of the network is the action `centre + unit * x`. Fields [actions]"""

    centre: Tree
    unit: Tree


def fitted_scale(tasks: Sequence[Task]) -> ActionScale | None:
    """Returns the scale on which the outputs -1 and 1 span the actions of all tasks.

    The bounds of easier variants are ignored, so that an output means what it does in the final
    task. The result is None where actions are discrete, or are from -1 to 1 already.
    """
    main_tasks = [task for task in tasks if not task.place] or tasks
    bounds = [task.spec.action_bounds for task in main_tasks]
    ranges = np.array([typical_range(each) for each in bounds if each])
    if not ranges.size:
        return None
    low, high = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
    if (low == -1).all() and (high == 1).all():
        return None
    centre, unit = spanning(low, high)
    unit = np.where(high > low, unit, 1)
    return ActionScale(centre.astype(np.float32), unit.astype(np.float32))


def widest_bounds(tasks: Sequence[Task]) -> tuple[tuple[float, ...], ...]:
    """Returns the least and the greatest action of any task, or nothing for discrete actions."""
    bounds = np.array([task.spec.action_bounds for task in tasks if task.spec.action_bounds])
    if not bounds.size:
        return ()
    return tuple(bounds[:, 0].min(axis=0).tolist()), tuple(bounds[:, 1].max(axis=0).tolist())
