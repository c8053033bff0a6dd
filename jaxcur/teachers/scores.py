"""Turns an episode into the score, from 0 to 1, that a teacher learns from."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcur.errors import InputError, import_named, keyword
from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.target import reaches


class Episode(NamedTuple):
    """A training episode that has ended. NaN stands for what is unknown."""

    total_reward: float
    length: int
    success: float = math.nan  # 1 if it met the domain's own goal, and 0 if not.
    terminated: float = math.nan  # 1 if it ended in a terminal state, and 0 if it was cut off.
    task: Mapping[str, Any] | None = None  # Its value on each axis. jaxcur fills this in.


ScoreFunction = Callable[[Episode], float]
SUCCESS_KEYS = ("is_success", "success")  # In the info of a step.


def success_in(info: Any) -> float:
    """Returns whether a step's info reports success, or NaN where it does not say."""
    for key in SUCCESS_KEYS if isinstance(info, dict) else ():
        if (given := info.get(key)) is not None:
            return float(np.all(given))
    return np.nan


def score_function(success: str | ScoreFunction | None) -> ScoreFunction | None:
    """Takes "terminated", "package.module:name" or a function."""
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

    A return that reaches the task's threshold is a win. One below it scores less than a half, by
    its place between the worst so far and that threshold. An easier task without a threshold of its
    own has the target's, once any task has reached that and so shown that they pay about as much.
    With no threshold, the scale runs from 0 at the worst return so far to 1 at the best.
    """

    file_names = saved_as("worst best has_success threshold_reached", threshold="_threshold")

    def __init__(self, tasks: int, threshold: float = math.nan) -> None:
        self.worst, self.best = np.full(tasks, np.inf), np.full(tasks, -np.inf)
        self.has_success, self.threshold_reached, self._threshold = False, False, threshold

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
        """`tasks` are indices, each with a scale of its own."""
        self.has_success |= not np.isnan(successes).all()
        if self.has_success:  # Some environments report it only when they succeed.
            return np.nan_to_num(successes).clip(0, 1)
        returns = np.where(np.isfinite(returns), returns, np.nan)
        np.fmin.at(self.worst, tasks, returns)
        np.fmax.at(self.best, tasks, returns)
        self.threshold_reached |= bool(reaches(returns, self._threshold).any())
        applies = self.threshold_reached | ~np.isnan(own_thresholds)
        easier = np.where(applies, np.fmin(own_thresholds, self._threshold), np.nan)
        goal, worst = np.where(in_target, self._threshold, easier), self.worst[tasks]
        top = np.where(np.isnan(goal), self.best[tasks], goal)
        with np.errstate(invalid="ignore", divide="ignore"):
            scaled = np.nan_to_num((returns - worst) / (top - worst), posinf=0, neginf=0)
        return np.where(np.isnan(goal), scaled, np.where(reaches(returns, goal), 1, scaled / 2))
