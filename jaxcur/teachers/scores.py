"""The scores, from 0 to 1, that a teacher learns from.

A score comes either from an `Episode`, by a function or by `DefaultScores`, or from the user, who
passes it to `Teacher.update` in a list or in any library's array.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from jaxcur.errors import InputError, import_named, keyword
from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.axes import Discrete
from jaxcur.tasks.family import Family
from jaxcur.tasks.target import reaches


class Episode(NamedTuple):
    """A training episode that has ended. NaN stands for what is unknown.

    A `success` function turns an episode into a score, and a learner of your own reports episodes.

    Attributes:
      total_reward: The undiscounted sum of the episode's rewards.
      length: The number of steps.
      success: 1 if the episode met the domain's own goal, and 0 if not.
      terminated: 1 if the episode ended in a terminal state, and 0 if it was cut off.
      task: The task's value on each axis. jaxcur fills this in for a `success` function.
    """

    total_reward: float
    length: int
    success: float = math.nan
    terminated: float = math.nan
    task: Mapping[str, Any] | None = None


ScoreFunction = Callable[[Episode], float]
SUCCESS_KEYS = ("is_success", "success")  # In the info of a step.


def success_in(info: Any) -> float:
    """Returns whether a step's info reports success, or NaN where it does not say."""
    for key in SUCCESS_KEYS if isinstance(info, dict) else ():
        if (success := info.get(key)) is not None:
            return float(np.all(success))
    return np.nan


def score_function(success: str | ScoreFunction | None) -> ScoreFunction | None:
    """Returns the function that "terminated" or "package.module:name" stands for."""
    if not isinstance(success, str):
        return success
    if ":" not in success:
        keyword("success", success, ["terminated"])
        return _terminated
    function = import_named("success:", success)
    if not callable(function):
        raise InputError(f"success: {success!r} is not a function")
    return function


def _terminated(episode: Episode) -> float:
    if math.isnan(episode.terminated):
        raise InputError(
            "success depends on termination here, and the learner does not say whether its "
            "episodes terminated; set `terminated` in each jaxcur.Episode"
        )
    return episode.terminated


def own_scores(function: ScoreFunction, episodes: Sequence[Episode]) -> np.ndarray:
    """Returns the [episodes] scores of a user's function, and refuses any outside 0 to 1."""
    scores = []
    for episode in episodes:
        try:
            scores.append(float(function(episode)))
        except Exception as error:  # The function is the user's code.
            raise InputError(f"success: on {episode}, it raised {error!r}") from error
        if not 0 <= scores[-1] <= 1:
            raise InputError(f"success: should be from 0 to 1, and is {scores[-1]} on {episode}")
    return np.array(scores)


class DefaultScores:
    """Scores an episode by its success if the domain defines that, and otherwise by its return.

    A return that reaches the task's threshold scores 1. A lower return scores from 0, at the task's
    worst return so far, up to a half. A variant with no threshold of its own uses the target's,
    once any episode has reached that return. With no threshold, the scale runs from 0 at the task's
    worst return so far to 1 at its best.

    Args:
      tasks: The number of scales.
      threshold: The return that solves the target, or NaN.
    """

    file_names = saved_as("worst best has_success threshold_reached", threshold="_threshold")

    def __init__(self, tasks: int, threshold: float = math.nan) -> None:
        self.worst = np.full(tasks, np.inf)
        self.best = np.full(tasks, -np.inf)
        self.has_success = False
        self.threshold_reached = False
        self._threshold = threshold

    @property
    def knows_wins(self) -> bool:
        """Whether a high score in the target means that it is won."""
        return self.has_success or not math.isnan(self._threshold)

    def scores(
        self,
        tasks: np.ndarray,
        in_target: np.ndarray,
        returns: np.ndarray,
        successes: np.ndarray,
        own_thresholds: np.ndarray | float = math.nan,
    ) -> np.ndarray:
        """Widens the scales by a batch of episodes, and returns the [episodes] scores.

        Args:
          tasks: [episodes] the index of each episode's scale.
          in_target: [episodes] whether the task is in the target.
          returns: [episodes] total rewards.
          successes: [episodes] 1 or 0, or NaN where the domain does not say.
          own_thresholds: [episodes] the threshold of each episode's task, or NaN.
        """
        self.has_success |= not np.isnan(successes).all()
        if self.has_success:  # Some environments report success only when they succeed.
            return np.nan_to_num(successes).clip(0, 1)
        returns = np.where(np.isfinite(returns), returns, np.nan)
        np.fmin.at(self.worst, tasks, returns)
        np.fmax.at(self.best, tasks, returns)
        self.threshold_reached |= bool(reaches(returns, self._threshold).any())
        applies = self.threshold_reached | ~np.isnan(own_thresholds)
        easier = np.where(applies, np.fmin(own_thresholds, self._threshold), np.nan)
        goal = np.where(in_target, self._threshold, easier)
        worst = self.worst[tasks]
        top = np.where(np.isnan(goal), self.best[tasks], goal)
        with np.errstate(invalid="ignore", divide="ignore"):
            scaled = np.nan_to_num((returns - worst) / (top - worst), posinf=0, neginf=0)
        return np.where(np.isnan(goal), scaled, np.where(reaches(returns, goal), 1, scaled / 2))


_PLAIN = (float, int, bool)


def read_places(family: Family, tasks: Any) -> np.ndarray:
    """Returns the [tasks, axes] places of a task, a list of tasks, or a dictionary of arrays."""
    if type(tasks) is list:
        return family.places(tasks)
    if not isinstance(tasks, Mapping | str) and isinstance(tasks, Iterable):
        return family.places(list(tasks))
    if not (isinstance(tasks, Mapping) and tasks and all(map(_has_rows, tasks.values()))):
        return family.places([cast(Any, tasks)])
    listed = (axis for axis in family.axes.values() if isinstance(axis, Discrete))
    if any(_has_rows(axis.values[0]) or _has_rows(axis.values[-1]) for axis in listed):
        with contextlib.suppress(InputError):  # `tasks` may be one task whose values are lists.
            return np.array([family.place(tasks)], float)
    lengths = {key: len(values) for key, values in tasks.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"tasks: the arrays differ in length: {lengths}")
    return family.places_of_arrays(
        {key: x if isinstance(x, list | tuple) else _array(key, x) for key, x in tasks.items()}
    )


def _has_rows(values: Any) -> bool:
    return isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0


def _array(name: str, data: Any) -> np.ndarray:
    """Returns any library's array as NumPy's. `name` is the argument's, for the message."""
    try:
        return np.asarray(data)
    except (TypeError, ValueError, RuntimeError):  # A tensor on a GPU, or one with a gradient.
        if not hasattr(data, "tolist"):
            raise InputError(f"{name}: should be an array of numbers, not {data!r:.60}") from None
        return np.asarray(data.tolist())


class _Numbers(NamedTuple):
    """Some numbers for each task."""

    values: np.ndarray  # Of one task after another. NaN stands for a missing one.
    sizes: np.ndarray | int  # How many each task has. A plain number if all have as many.
    has_gaps: bool  # Whether any is missing.


class Needs(NamedTuple):
    """What a teaching method learns from, in place of the plain scores."""

    value_errors: bool
    spread: bool  # Of each group of rollouts, as the success rate that has the same variance.


def read_results(
    needs: Needs, places: np.ndarray, scores: Any, steps: Any, value_errors: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Reads the arguments of `Teacher.update`, and leaves out the episodes without a score.

    Returns:
      The [episodes, axes] places, and the [3, episodes] scores, steps and signals for the method.
    """
    count = len(places)
    scored = _numbers("scores", scores, count, 1)
    results = np.ones((3, len(scored.values)))
    results[::2] = scored.values
    if steps is not None:
        results[1] = _for_each_score("steps", _numbers("steps", steps, count, 2**40), scored)
    if value_errors is not None:
        numbers = _numbers("value_errors", value_errors, count, 1e300)
        errors = _for_each_score("value_errors", numbers, scored)
        if needs.value_errors:
            results[2] = errors
    if _is_one_each(scored) and not scored.has_gaps:
        return places, results
    has_score = ~np.isnan(scored.values)
    tasks, results = np.arange(count).repeat(scored.sizes)[has_score], results[:, has_score]
    if needs.spread:
        sizes = np.bincount(tasks)[tasks]
        means = np.bincount(tasks, results[0])[tasks] / sizes
        variances = np.bincount(tasks, (results[0] - means) ** 2)[tasks] / sizes
        # A single score says nothing of a spread, so it counts as one episode's does.
        results[2] = np.where(sizes > 1, _rates_with_variance(means, variances), results[2])
    return places[tasks], results


def _is_one_each(numbers: _Numbers) -> bool:
    return isinstance(numbers.sizes, int) and numbers.sizes == 1


def _for_each_score(name: str, numbers: _Numbers, scores: _Numbers) -> np.ndarray:
    """Returns a number for each score, from one for each task or one for each score."""
    if _is_one_each(numbers):
        values = numbers.values if _is_one_each(scores) else numbers.values.repeat(scores.sizes)
    elif np.all(numbers.sizes == scores.sizes):
        values = numbers.values
    else:
        raise InputError(
            f"{name}: their shape is not that of the scores; give one for each task, or one for "
            "each score"
        )
    if numbers.has_gaps and (np.isnan(values) & ~np.isnan(scores.values)).any():
        raise InputError(f"{name}: one is missing or NaN, for an episode that has a score")
    return values


def _numbers(name: str, data: Any, count: int, most: float) -> _Numbers:
    """Reads a number, a list or an array of numbers, or a list of groups of any sizes."""
    if count == 1 and type(data) is list and len(data) == 1:
        data = data[0] if type(data[0]) in _PLAIN else data
    if count == 1 and type(data) in _PLAIN and 0 <= data <= most:  # The usual case is quick.
        return _Numbers(np.array([data], float), 1, False)
    is_lazy = isinstance(data, Iterable) and not (hasattr(data, "ndim") or isinstance(data, str))
    data = list(data) if is_lazy else data
    sizes: np.ndarray | int
    if (rows := _regular(name, data)) is not None:
        found = len(rows)
        values = rows.ravel()
        sizes = rows.shape[1] if rows.ndim == 2 else 1
    else:
        groups = [_group(name, group) for group in data]
        found = len(groups)
        values = np.concatenate(groups)
        sizes = np.array([len(group) for group in groups])
    if found != count:
        raise InputError(f"{name}: there are {found} for {count} tasks")
    if (is_wrong := (values < 0) | (values > most)).any():
        limit = "from 0 to 1" if most == 1 else "0 or more, and finite"
        raise InputError(f"{name}: each should be {limit}, not {values[is_wrong][0]}")
    return _Numbers(values, sizes, bool(np.isnan(values).any()))


def _regular(name: str, data: Any) -> np.ndarray | None:
    """Returns floats with one or two axes and NaN for None, or else None for a list of groups."""
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.nan, data.data)
    if type(data) is list and data and isinstance(data[0], np.ma.MaskedArray):
        return None  # NumPy would drop the masks in stacking them.
    try:
        values = np.atleast_1d(_array(name, data))
    except InputError:
        if type(data) is list:
            return None
        raise
    if values.dtype.kind == "O" and not any(isinstance(x, str) for x in values.flat):
        if values.ndim == 1 and any(map(_has_rows, values)):
            return None
        with contextlib.suppress(TypeError, ValueError):
            values = values.astype(float)
    if not np.can_cast(values.dtype, float, "same_kind") or values.ndim > 2:
        raise InputError(f"{name}: should be numbers, not {data!r:.60}")
    return values.astype(float, copy=False)


def _group(name: str, data: Any) -> np.ndarray:
    """Returns the numbers of one group of rollouts, as a vector."""
    values = _regular(name, data)
    # The numbers may be tensors on a GPU, for example.
    if values is None and not any(map(_has_rows, data)):
        return np.concatenate([_group(name, number) for number in data])
    if values is None or values.ndim > 1:
        raise InputError(f"{name}: a group should be a list of numbers, not {data!r:.60}")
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
