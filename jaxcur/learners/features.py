"""Chooses the features that one network is given in all of its tasks."""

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
Bounds = tuple[float, float]  # These are scaled to -1 and 1.
_AS_IT_IS, _WIDE, _UNUSED = (-1.0, 1.0), 1000, 100
_FEWEST_PIXELS = 256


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


def common_layout(tasks: Sequence[Task], learner: str) -> Layout:
    """Checks that one network can serve the tasks. On maps it has the variables of them all."""
    first, layout = tasks[0], dict[str, int]()
    for task in tasks:
        task.require_domain(learner)
        if _actions(task) != _actions(first):
            raise InputError(
                f"task {task.name!r} has {_actions(task)}, and {first.name!r} has "
                f"{_actions(first)}; one network needs the same actions in all tasks"
            )
        own = [(variable.name, variable.categories) for _, variable in _used(task)]
        if layout and not (task.spec.is_map and first.spec.is_map) and dict(own) != layout:
            odd = min(set(own) ^ set(layout.items()))[0]
            raise InputError(
                f"task {task.name!r}: its observations ({len(own)} variables) differ from "
                f"{first.name!r}'s ({len(layout)}), as in {odd!r}; one network needs the same "
                "observations in all tasks"
            )
        layout |= {name: max(count, layout.get(name, 0)) for name, count in own}
    return tuple(sorted(layout.items()) if first.spec.is_map else layout.items())


def _actions(task: Task) -> str:
    kind = "continuous" if task.spec.action_bounds else "discrete"
    kind = f"simultaneous {task.spec.action_choices}" if task.spec.action_choices else kind
    kind = f"masked {kind}" if task.spec.has_masks else kind
    return f"{len(task.domain.actions)} {kind} actions"


def _used(task: Task) -> list[tuple[int, Variable]]:
    pairs = enumerate(task.domain.variables)
    return [(i, v) for i, v in pairs if task.variables is None or v.name in task.variables]


def _bounds(task: Task, variable: Variable) -> Bounds:
    chosen = (task.variables or {}).get(variable.name)
    low, high = (chosen and chosen.range) or (variable.low, variable.high)
    is_finite = math.isfinite(low) and math.isfinite(high)
    return (low, high) if is_finite and low != high else _AS_IT_IS


def common_bounds(tasks: Sequence[Task]) -> dict[str, Bounds]:
    """Returns bounds for the variables that their own would not scale well.

    Where tasks declare different ones, a network would see one state as two. Where they are far
    beyond what random play meets, it would see all states as one. Maps have a scale each.
    """
    declared: dict[str, list[tuple[Task, int, Bounds]]] = {}
    for task in (task for task in tasks if not task.spec.is_grid):
        for column, variable in _used(task):
            if not (variable.categories or _has_users_range(task, variable)):
                own = task, column, _bounds(task, variable)
                declared.setdefault(variable.name, []).append(own)
    common = {}
    for name, uses in declared.items():
        # A variant follows its final task.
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
    """Without `common_bounds`, nothing is scaled."""
    if task.spec.observes == "cells" and task.variables is None:
        return _one_hot(len(layout), colours)
    used = inputs_of(task).items() if task.spec.is_map else _used(task)
    own, nan, rows = {v.name: (column, v) for column, v in used}, np.nan, list[tuple[float, ...]]()
    for name, categories in layout:
        if name not in own:
            rows += [(0, 0, 0, nan, nan)] * 2
            continue
        column, variable = own[name]
        if categories:
            rows += [(column, 0, 0, value, value) for value in range(categories)]
            continue
        low, high = _AS_IT_IS if common is None else _bounds(task, variable)
        if common and name in common and not _has_users_range(task, variable):
            low, high = common[name]
        rows.append((column, (low + high) / 2, 2 / (high - low), nan, nan))
        rows += [(column, 0, 0, -np.inf, np.inf)] * task.spec.is_map  # Whether it is present.
    columns, *numbers = zip(*rows, strict=True)
    return Scaled(np.array(columns, np.int32), *np.array(numbers, np.float32))


@functools.cache  # Tasks then share the array, which a `Stack` keeps once.
def _one_hot(count: int, colours: bool) -> OneHot:
    cells = np.arange(count, dtype=np.int32)
    return OneHot(
        np.stack([KINDS * cells, KINDS * count + encoding.COLOURS * cells][: 1 + colours])
    )


def least_deviations(task: Task, features: Features) -> tuple[float, ...]:
    """For running statistics, the least that each feature's is taken to be, or 0 to leave it be.

    A flag, or a pixel, that is seldom on would otherwise drown all others when it is. So many of
    those are only centred, which they need: a thousand inputs of -1 hide the one that is 1.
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
    """MiniGrid's is [view, view, channels], with a channel for each kind and perhaps colour."""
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
