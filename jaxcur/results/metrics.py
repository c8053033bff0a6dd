"""The paper's metrics, for each trial. Greater is better."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from jaxcur.results.curves import Curve
from jaxcur.results.result import SUMMARY


@dataclasses.dataclass(frozen=True)
class Goals:
    """An experiment's metric settings with their defaults. NaN stands for one that is unknown."""

    jumpstart_episodes: int
    evaluate_every: int
    regret_target: float
    regret_floor: float
    threshold: float

    @functools.cached_property
    def label(self) -> str:
        """Marks a stored summary, which holds for these settings alone."""
        return repr(dataclasses.astuple(self))

    def missing(self) -> Mapping[str, str]:
        """Returns the setting that each metric lacks."""
        needs = [
            ("regret", "regret_floor"),
            ("regret", "regret_target"),
            ("regret_raw", "regret_target"),
            ("time_to_threshold", "threshold"),
            ("weak_time_to_threshold", "threshold"),
            ("success_rate", "threshold"),
            ("censored_time_to_threshold", "threshold"),
        ]
        return {metric: name for metric, name in needs if np.isnan(getattr(self, name))}


def jumpstart(returns: np.ndarray, episodes: int) -> np.ndarray:
    return returns[:, :episodes].mean(axis=1)


def regret_raw(returns: np.ndarray, target: float) -> np.ndarray:
    return returns.sum(axis=1) - returns.shape[1] * target


def regret(returns: np.ndarray, target: float, floor: float) -> np.ndarray:
    span = returns.shape[1] * (target - floor)
    return regret_raw(returns, target) / span if span else np.zeros(len(returns))


def max_return(evaluations: np.ndarray) -> np.ndarray:
    return evaluations.max(axis=1)


def reaches(evaluations: np.ndarray | float, threshold: float) -> np.ndarray:
    """Evaluations are float32 sums, so the threshold is lowered by their rounding error."""
    return np.greater_equal(evaluations, threshold - 1e-5 * abs(threshold))


def weak_time_to_threshold(
    actions: np.ndarray, evaluations: np.ndarray, every: int, threshold: float
) -> np.ndarray:
    """The strong form also subtracts the source tasks' actions: see `result.expand`."""
    reached = reaches(evaluations, threshold)
    episodes = np.minimum((reached.argmax(axis=1) + 1) * every, actions.shape[1])
    spent = actions.cumsum(axis=1, dtype=np.int64)[np.arange(len(actions)), episodes - 1]
    time = np.where(reached.any(axis=1), 0 - spent, -np.inf)
    return np.where(np.isnan(evaluations[:, 0] + threshold), np.nan, time)


def summarize(curve: Curve, goals: Goals) -> np.ndarray:
    """Returns [SUMMARY, trials] for a final task. A trial that diverged has NaN metrics."""
    returns = curve.returns.astype(np.float64)
    absent = np.full((len(returns), 1), np.nan)
    evaluations = absent if curve.evaluations is None else curve.evaluations.astype(np.float64)
    metrics = {
        "jumpstart": jumpstart(returns, goals.jumpstart_episodes),
        "regret": regret(returns, goals.regret_target, goals.regret_floor),
        "regret_raw": regret_raw(returns, goals.regret_target),
        "max_return": max_return(evaluations),
        "weak_time_to_threshold": weak_time_to_threshold(
            curve.actions, evaluations, goals.evaluate_every, goals.threshold
        ),
    }
    rows = {name: np.where(curve.diverged, np.nan, row) for name, row in metrics.items()}
    rows["final_steps"] = curve.actions.sum(axis=1, dtype=np.int64)
    return np.array([rows[name] for name in SUMMARY])
