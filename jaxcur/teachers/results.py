"""Reads what a user tells a teacher: tasks as dictionaries or arrays, and scores in any library."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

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


class _Numbers(NamedTuple):
    """Some numbers for each task."""

    values: np.ndarray  # Of one task after another. NaN stands for a missing one.
    sizes: np.ndarray | int  # How many each task has. A plain number if all have as many.
    has_gaps: bool  # Whether any is missing.


def results_of(
    method: TeachingMethod, places: np.ndarray, scores: Any, steps: Any, value_errors: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Reads the arguments of `Teacher.update`, and leaves out the episodes without a score.

    Returns:
      The episodes' places, and [3, episodes] scores, steps, and what the method learns from.
    """
    count = len(places)
    scored = _numbers("scores", scores, count, 1)
    results = np.ones((3, len(scored.values)))
    results[::2] = scored.values
    if steps is not None:
        results[1] = _for_each_score("steps", _numbers("steps", steps, count, 2**40), scored)
    if value_errors is not None:
        given = _numbers("value_errors", value_errors, count, 1e300)
        errors = _for_each_score("value_errors", given, scored)
        if method.needs_value_errors:
            results[2] = errors
    if _is_one_each(scored) and not scored.has_gaps:
        return places, results
    has_score = ~np.isnan(scored.values)
    tasks, results = np.arange(count).repeat(scored.sizes)[has_score], results[:, has_score]
    if method.seeks_spread:
        sizes = np.bincount(tasks)[tasks]
        means = np.bincount(tasks, results[0])[tasks] / sizes
        variances = np.bincount(tasks, (results[0] - means) ** 2)[tasks] / sizes
        # A single score says nothing of a spread, so it counts as one episode's does.
        results[2] = np.where(sizes > 1, _rates_with_variance(means, variances), results[2])
    return places[tasks], results


def _is_one_each(numbers: _Numbers) -> bool:
    return isinstance(numbers.sizes, int) and numbers.sizes == 1


def _for_each_score(name: str, given: _Numbers, scores: _Numbers) -> np.ndarray:
    """Takes one number for each task, or one for each score."""
    if _is_one_each(given):
        values = given.values if _is_one_each(scores) else given.values.repeat(scores.sizes)
    elif np.all(given.sizes == scores.sizes):
        values = given.values
    else:
        raise InputError(f"{name}: their shape is not that of the scores")
    if given.has_gaps and (np.isnan(values) & ~np.isnan(scores.values)).any():
        raise InputError(f"{name}: one is missing or NaN, for an episode that has a score")
    return values


def _numbers(name: str, given: Any, count: int, most: float) -> _Numbers:
    """Takes a number, a list or any library's array of them, or a list of groups of any sizes."""
    if count == 1 and type(given) is list and len(given) == 1:
        given = given[0] if type(given[0]) in _PLAIN else given
    if count == 1 and type(given) in _PLAIN and 0 <= given <= most:  # Most calls are these.
        return _Numbers(np.array([given], float), 1, False)
    is_lazy = isinstance(given, Iterable) and not (hasattr(given, "ndim") or isinstance(given, str))
    given = list(given) if is_lazy else given
    sizes: np.ndarray | int
    if (rows := _regular(name, given)) is not None:
        found, values, sizes = len(rows), rows.ravel(), rows.shape[1] if rows.ndim == 2 else 1
    else:
        groups = [_group(name, group) for group in given]
        found, values = len(groups), np.concatenate(groups)
        sizes = np.array([len(group) for group in groups])
    if found != count:
        raise InputError(f"{name}: there are {found} for {count} tasks")
    if (is_wrong := (values < 0) | (values > most)).any():
        limit = "from 0 to 1" if most == 1 else "0 or more, and finite"
        raise InputError(f"{name}: each should be {limit}, not {values[is_wrong][0]}")
    return _Numbers(values, sizes, bool(np.isnan(values).any()))


def _regular(name: str, given: Any) -> np.ndarray | None:
    """Returns floats with one or two axes and NaN for None, or else None for a list of groups."""
    if isinstance(given, np.ma.MaskedArray):
        given = np.where(np.ma.getmaskarray(given), np.nan, given.data)
    if type(given) is list and given and isinstance(given[0], np.ma.MaskedArray):
        return None  # NumPy would drop the masks in stacking them.
    try:
        values = np.atleast_1d(_array(name, given))
    except InputError:
        if type(given) is list:
            return None
        raise
    if values.dtype.kind == "O" and not any(isinstance(x, str) for x in values.flat):
        if values.ndim == 1 and any(map(_has_rows, values)):
            return None
        with contextlib.suppress(TypeError, ValueError):
            values = values.astype(float)
    if not np.can_cast(values.dtype, float, "same_kind") or values.ndim > 2:
        raise InputError(f"{name}: should be numbers, not {given!r:.60}")
    return values.astype(float, copy=False)


def _group(name: str, given: Any) -> np.ndarray:
    values = _regular(name, given)
    if values is None and not any(map(_has_rows, given)):  # Such as tensors on a GPU.
        return np.concatenate([_group(name, each) for each in given])
    if values is None or values.ndim > 1:
        raise InputError(f"{name}: a group should be a list of numbers, not {given!r:.60}")
    return values


def rates_with_the_same_spread(groups: np.ndarray) -> np.ndarray:
    """Returns for each group the success rate whose variance it has, on its own side of a half.

    For wins and losses that is their mean. Equal rewards teach nothing, and count as 0 or 1.
    `groups` is [groups, rollouts], with NaN for a missing score.
    """
    return _rates_with_variance(np.nanmean(groups, axis=1), np.nanvar(groups, axis=1))


def _rates_with_variance(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    distance = np.sqrt(np.maximum(0.25 - variances, 0))
    return 0.5 + np.where(means >= 0.5, distance, -distance)
