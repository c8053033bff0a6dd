"""Turns an episode into the score, from 0 to 1, that a teacher learns from."""

import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcur.errors import InputError, keyword
from jaxcur.storage.teacher import saved_as


class Episode(NamedTuple):
    """A training episode that has ended. NaN stands for what is unknown."""

    total_reward: float
    length: int
    success: float = math.nan  # 1 if it met the domain's own goal, and 0 if not.
    terminated: float = math.nan  # 1 if it ended in a terminal state, and 0 if it was cut off.
    task: Mapping[str, Any] | None = None  # Its value on each axis. jaxcur fills this in.


ScoreFunction = Callable[[Episode], float]
SUCCESS_KEYS = ("is_success",)  # In the info of a step.


def success_in(info: Any) -> float:
    """Returns the `is_success` of a step's info, or NaN where it has none."""
    given = info.get("is_success") if isinstance(info, dict) else None
    return np.nan if given is None else float(np.all(given))


def score_function(success: str | ScoreFunction | None) -> ScoreFunction | None:
    """Takes "terminated", "package.module:name" or a function."""
    if not isinstance(success, str):
        return success
    if ":" not in success:
        keyword("success", success, ["terminated"])
        return _terminated
    try:
        function = pkgutil.resolve_name(success.strip())
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"success: {success!r} cannot be imported: {error!r}") from None
    if not callable(function):
        raise InputError(f"success: {success!r} is not a function")
    return function


def _terminated(episode: Episode) -> float:
    if math.isnan(episode.terminated):
        raise InputError("the learner does not say whether its episodes terminated")
    return episode.terminated


def own_scores(function: ScoreFunction, episodes: Sequence[Episode]) -> np.ndarray:
    scores = []
    for episode in episodes:
        try:
            scores.append(float(function(episode)))
        except Exception as error:  # This is the user's code.
            raise InputError(f"success: on {episode}, it raised {error!r}") from error
        if not 0 <= scores[-1] <= 1:
            raise InputError(f"success: should be from 0 to 1, and is {scores[-1]} on {episode}")
    return np.array(scores)


class DefaultScores:
    """Success where the domain defines it. Otherwise the return, on each task's own scale.

    That scale runs from the task's worst return so far to its best. The best may still be a
    failure, so the top is at least the threshold: in the final task, and in all others once any
    has reached it and so shown that they pay about as much.
    """

    file_names = saved_as("worst best has_success threshold_reached", threshold="_threshold")

    def __init__(self, tasks: int, threshold: float = math.nan) -> None:
        self.worst, self.best = np.full(tasks, np.inf), np.full(tasks, -np.inf)
        self.has_success, self.threshold_reached, self._threshold = False, False, threshold

    def scores(
        self, tasks: np.ndarray, in_target: np.ndarray, returns: np.ndarray, successes: np.ndarray
    ) -> np.ndarray:
        """`tasks` are indices, each with a scale of its own."""
        self.has_success |= not np.isnan(successes).all()
        if self.has_success:  # Some environments report it only when they succeed.
            return np.nan_to_num(successes).clip(0, 1)
        returns = np.where(np.isfinite(returns), returns, np.nan)
        np.fmin.at(self.worst, tasks, returns)
        np.fmax.at(self.best, tasks, returns)
        self.threshold_reached |= bool((returns >= self._threshold).any())
        applies = self.threshold_reached | in_target
        worst = self.worst[tasks]
        top = np.fmax(self.best[tasks], np.where(applies, self._threshold, np.nan))
        with np.errstate(invalid="ignore"):
            scaled = np.where(
                top > worst, (returns - worst) / (top - worst), returns >= self._threshold
            )
        return np.nan_to_num(scaled)
