"""Reads what a user tells a teacher: tasks as dictionaries or arrays, and scores in any library."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from jaxcur.errors import InputError
from jaxcur.tasks.axes import Discrete
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod

_PLAIN = (float, int, bool)


def places_of(family: Family, tasks: Any) -> np.ndarray:
    """Takes a task, a list of them, or a dictionary with an array for each key."""
    if type(tasks) is list:
        return family.places(tasks)
    if not isinstance(tasks, Mapping | str) and isinstance(tasks, Iterable):
        return family.places(list(tasks))
    if not (isinstance(tasks, Mapping) and tasks and all(map(_has_rows, tasks.values()))):
        return family.places([cast(Any, tasks)])
    listed = (axis for axis in family.axes.values() if isinstance(axis, Discrete))
    if any(_has_rows(axis.values[0]) or _has_rows(axis.values[-1]) for axis in listed):
        with contextlib.suppress(InputError):  # It may be one task, whose values are lists.
            return np.array([family.place(tasks)], float)
    lengths = {key: len(values) for key, values in tasks.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"tasks: the arrays differ in length: {lengths}")
    return family.places_of_arrays(
        {key: x if isinstance(x, list | tuple) else _array(key, x) for key, x in tasks.items()}
    )


def _has_rows(values: Any) -> bool:
    return isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0


def _array(name: str, given: Any) -> np.ndarray:
    try:
        return np.asarray(given)
    except (TypeError, ValueError, RuntimeError):  # A tensor on a GPU, or one with a gradient.
        if not hasattr(given, "tolist"):
            raise InputError(f"{name}: should be an array of numbers, not {given!r:.60}") from None
        return np.asarray(given.tolist())


def results_of(
    method: TeachingMethod, count: int, scores: Any, steps: Any, value_errors: Any
) -> np.ndarray:
    """Returns [3, count, rollouts]: the scores, the steps, and what the method learns from."""
    scored = _numbers("scores", scores, count, 1)
    results = np.ones((3, *scored.shape))
    results[::2] = scored
    for name, given, most in [("steps", steps, 2**40), ("value_errors", value_errors, 1e300)]:
        if given is None:
            continue
        if (own := _numbers(name, given, count, most)).shape[1] not in (1, scored.shape[1]):
            raise InputError(f"{name}: their shape is not that of the scores, {scored.shape}")
        if name == "steps" or method.needs_value_errors:
            results[1 if name == "steps" else 2] = own
    if method.seeks_spread and scored.shape[1] > 1:
        results[2] = rates_with_the_same_spread(scored)[:, None]
    return results


def _numbers(name: str, given: Any, count: int, most: float) -> np.ndarray:
    """Returns [count, rollouts]. It takes a number, or a list or any library's array of them."""
    if count == 1 and type(given) is list and len(given) == 1:
        given = given[0] if type(given[0]) in _PLAIN else given
    if count == 1 and type(given) in _PLAIN and 0 <= given <= most:  # Most calls are these.
        return np.array([[given]], float)
    is_lazy = isinstance(given, Iterable) and not (hasattr(given, "ndim") or isinstance(given, str))
    values = _array(name, list(given) if is_lazy else given)
    if values.dtype.kind == "O" and not any(isinstance(x, str | None) for x in values.flat):
        with contextlib.suppress(TypeError, ValueError):
            values = values.astype(float)
    if not np.can_cast(values.dtype, float, "same_kind") or values.ndim > 2:
        raise InputError(f"{name}: should be numbers, not {given!r:.60}")
    numbers = np.atleast_1d(values).astype(float, copy=False)
    if len(numbers) != count or (count and not numbers.size):
        raise InputError(
            f"{name}: there are {len(numbers) if numbers.size else 0} for {count} tasks"
        )
    if count and not 0 <= numbers.min() <= numbers.max() <= most:
        limit = "from 0 to 1" if most == 1 else "0 or more, and finite"
        wrong = numbers[~((numbers >= 0) & (numbers <= most))][0]
        raise InputError(f"{name}: each should be {limit}, not {wrong}")
    return numbers if numbers.ndim == 2 else numbers[:, None]


def rates_with_the_same_spread(groups: np.ndarray) -> np.ndarray:
    """Returns for each group the success rate whose variance it has, on its own side of a half.

    For wins and losses that is their mean. Equal rewards teach nothing, and count as 0 or 1.
    """
    distance = np.sqrt(np.maximum(0.25 - groups.var(axis=1), 0))
    return 0.5 + np.where(groups.mean(axis=1) >= 0.5, distance, -distance)
