"""Chooses what a learner sees of its tasks: each variable's range, and a network's features.

One network serves all tasks of an experiment, so a feature must mean the same in each of them.
"""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxcur.envs.capabilities import Sampled
from jaxcur.envs.minigrid import encoding
from jaxcur.envs.protocol import Variable
from jaxcur.envs.task import Task, VariableSettings, once_per_task
from jaxcur.errors import InputError, located
from jaxcur.learners.inputs import KINDS, Features, OneHot, Scaled, Shapes, feature_count
from jaxcur.validation import validated

_MOST_STEPS_SAMPLED = 1000  # In one episode.
Layout = tuple[tuple[str, int], ...]  # Each variable's name, and its number of categories.
Bounds = tuple[float, float]  # The two values of a variable that are scaled to -1 and 1.
_AS_IT_IS = (-1.0, 1.0)  # The bounds that leave a variable unscaled.
_WIDE = 1000  # Bounds that are further apart are compared with what random play reaches.
_UNUSED = 100  # Bounds that are so many times wider than that reach are replaced.
_FEWEST_PIXELS = 256  # An observation with so many variables is taken to be an image.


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
    """Returns the range of a variable for which the task gives none."""
    if isinstance(task.domain, Sampled) and not variable.categories:
        return _widened(task, column, variable)
    if not variable.fit:
        return variable.low, variable.high
    values = task.listing.observations[:, column] if task.listing else np.array([])
    present = values[~np.isnan(values)].tolist() or [variable.low, variable.high]
    low = min(present)
    high = max(present)
    return low, high + 1 if low == high else high


def _widened(task: Task, column: int, variable: Variable) -> tuple[float, float]:
    """Widens a library's bounds, which can be wrong, to what random actions reach."""
    low, high = variable.low, variable.high
    seen = _samples(task)[:, column]
    reach = sampled_reach(task, column)
    guesses = task.domain.guesses_bounds
    slack = 1e-5 * reach
    if (seen < low - slack).any() or (guesses and np.isinf(low)):
        low = -reach
    if (seen > high + slack).any() or (guesses and np.isinf(high)):
        high = reach
    return float(low), float(high + 1 if low == high else high)


@once_per_task
def _samples(task: Task) -> np.ndarray:
    return task.domain.sample_observations(min(task.max_steps, _MOST_STEPS_SAMPLED))


def common_layout(tasks: Sequence[Task], learner: str) -> Layout:
    """Returns the variables of one network that serves all tasks. On maps, that is every map's.

    Args:
      tasks: The tasks.
      learner: The learner's name, for an error's message.

    Raises:
      InputError: If the tasks differ in their actions or, unless they are maps, in their variables.
    """
    first = tasks[0]
    layout = dict[str, int]()
    for task in tasks:
        task.require_domain(learner)
        if _actions(task) != _actions(first):
            raise InputError(
                f"task {task.name!r} has {_actions(task)}, and {first.name!r} has "
                f"{_actions(first)}; one network needs the same actions in all tasks"
            )
        variables = [(variable.name, variable.categories) for _, variable in _used(task)]
        if layout and not (task.spec.is_map and first.spec.is_map) and dict(variables) != layout:
            odd = min(set(variables) ^ set(layout.items()))[0]
            raise InputError(
                f"task {task.name!r}: its observations ({len(variables)} variables) differ from "
                f"{first.name!r}'s ({len(layout)}), as in {odd!r}; one network needs the same "
                "observations in all tasks"
            )
        layout |= {name: max(count, layout.get(name, 0)) for name, count in variables}
    return tuple(sorted(layout.items()) if first.spec.is_map else layout.items())


def _actions(task: Task) -> str:
    """Describes a task's actions in words, by which two tasks are also compared."""
    kind = "continuous" if task.spec.action_bounds else "discrete"
    kind = f"simultaneous {task.spec.action_choices}" if task.spec.action_choices else kind
    kind = f"masked {kind}" if task.spec.has_masks else kind
    return f"{len(task.domain.actions)} {kind} actions"


def _used(task: Task) -> list[tuple[int, Variable]]:
    """Returns the variables that a task uses, each with its column in an observation."""
    pairs = enumerate(task.domain.variables)
    return [(i, v) for i, v in pairs if task.variables is None or v.name in task.variables]


def _bounds(task: Task, variable: Variable) -> Bounds:
    """Returns the range that a task or its domain declares, if a variable can be scaled by it."""
    chosen = (task.variables or {}).get(variable.name)
    low, high = (chosen and chosen.range) or (variable.low, variable.high)
    is_finite = math.isfinite(low) and math.isfinite(high)
    return (low, high) if is_finite and low != high else _AS_IT_IS


def common_bounds(tasks: Sequence[Task]) -> dict[str, Bounds]:
    """Returns bounds, by name, for the variables that a task's own bounds would not scale well.

    Where tasks declare different bounds, a network would see one state as two. Where bounds are far
    beyond what random play meets, it would see all states as one. Each map keeps its own scale.
    """
    declared: dict[str, list[tuple[Task, int, Bounds]]] = {}
    for task in (task for task in tasks if not task.spec.is_grid):
        for column, variable in _used(task):
            if not (variable.categories or _has_users_range(task, variable)):
                use = task, column, _bounds(task, variable)
                declared.setdefault(variable.name, []).append(use)
    common = {}
    for name, uses in declared.items():
        # Ignore the easier variants' bounds, so that a state is scaled as in the final task.
        main = [use for use in uses if not use[0].place]
        if not main:
            continue
        lows, highs = zip(*(bounds for _, _, bounds in main), strict=True)
        hull = _AS_IT_IS if any(use[2] is _AS_IT_IS for use in main) else (min(lows), max(highs))
        task, column, _ = main[-1]
        if hull[1] - hull[0] > _WIDE and isinstance(task.domain, Sampled):
            reach = max(1.0, sampled_reach(task, column))
            hull = (-reach, reach) if _UNUSED * reach < hull[1] - hull[0] else hull
        if any(bounds != hull for _, _, bounds in uses):
            common[name] = hull
    return common


def _has_users_range(task: Task, variable: Variable) -> bool:
    chosen = (task.variables or {}).get(variable.name)
    return bool(chosen and chosen.range and not task.place)


def features_of(
    task: Task, layout: Layout, common: Mapping[str, Bounds] | None, *, colours: bool
) -> Features:
    """Returns how a task's observations become a network's features.

    Args:
      task: The task.
      layout: From `common_layout`.
      common: From `common_bounds`. With None, no variable is scaled.
      colours: Whether MiniGrid's cells show their colours.
    """
    if task.spec.observes == "cells" and task.variables is None:
        return _one_hot(len(layout), colours)
    used = inputs_of(task).items() if task.spec.is_map else _used(task)
    by_name = {variable.name: (column, variable) for column, variable in used}
    nan = np.nan
    rows = list[tuple[float, ...]]()  # For each feature, its entry in each field of `Scaled`.
    for name, categories in layout:
        if name not in by_name:
            rows += [(0, 0, 0, nan, nan)] * 2
            continue
        column, variable = by_name[name]
        if categories:
            rows += [(column, 0, 0, value, value) for value in range(categories)]
            continue
        low, high = _AS_IT_IS if common is None else _bounds(task, variable)
        if common and name in common and not _has_users_range(task, variable):
            low, high = common[name]
        rows.append((column, (low + high) / 2, 2 / (high - low), nan, nan))
        if task.spec.is_map:  # A map may lack a variable, so a flag says that it is present.
            rows.append((column, 0, 0, -np.inf, np.inf))
    columns, *numbers = zip(*rows, strict=True)
    return Scaled(np.array(columns, np.int32), *np.array(numbers, np.float32))


@functools.cache  # Tasks then share the array, which a `Stack` keeps once.
def _one_hot(count: int, colours: bool) -> OneHot:
    cells = np.arange(count, dtype=np.int32)
    return OneHot(
        np.stack([KINDS * cells, KINDS * count + encoding.COLOURS * cells][: 1 + colours])
    )


def least_deviations(task: Task, features: Features) -> tuple[float, ...]:
    """Returns the least standard deviation that running statistics may assume for each feature.

    A feature whose entry is 0 is not standardized. Without a floor, a flag or a pixel that is
    seldom on would drown all others when it is on. An image's pixels are only centred, which they
    need: a thousand inputs of -1 hide the one that is 1.
    """
    if isinstance(features, OneHot):
        return (0.0,) * features.size
    variables = task.domain.variables
    bounded = np.isfinite(np.array([v.high - v.low for v in variables]))[features.column]
    of_bounded = 1 if len(variables) >= _FEWEST_PIXELS else 0.01
    return tuple(
        np.where(np.isnan(features.least), np.where(bounded, of_bounded, 1e-4), 0).tolist()
    )


def own_shapes(task: Task, features: Features) -> Shapes:
    """Returns the shapes in which a user's network gets observations with `flatten = false`.

    MiniGrid's view is [view, view, channels], with a channel for each kind and perhaps each colour.

    Raises:
      InputError: If the observation is not one array with a known shape.
    """
    if isinstance(features, OneHot):
        view = math.isqrt(features.firsts.shape[1])
        return [(view, view, count) for count in (KINDS, encoding.COLOURS)[: len(features.firsts)]]
    shape = getattr(task.domain, "observation_shape", None)
    shape = shape() if callable(shape) else shape
    if not shape or math.prod(shape) != feature_count(features):
        raise InputError(
            f"flatten = false: the observation of {task.name!r} is not one array of numbers with "
            "a known shape; a domain of your own gives that as observation_shape"
        )
    return [tuple(map(int, shape))]
