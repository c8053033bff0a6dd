"""The paper's metrics, for each trial. Greater is better."""

import numpy as np

from jaxcur.learners.curves import Curve
from jaxcur.search.results.result import SUMMARY
from jaxcur.tasks.target import Goals, reaches

_TRIALS_AT_ONCE = 256  # A GPU hands back so many curves that their copies would miss every cache.


def jumpstart(returns: np.ndarray, episodes: int) -> np.ndarray:
    return returns[:, :episodes].mean(axis=1)


def regret_raw(returns: np.ndarray, target: float) -> np.ndarray:
    return returns.sum(axis=1) - returns.shape[1] * target


def regret(returns: np.ndarray, target: float, floor: float) -> np.ndarray:
    span = returns.shape[1] * (target - floor)
    return regret_raw(returns, target) / span if span else np.zeros(len(returns))


def max_return(evaluations: np.ndarray) -> np.ndarray:
    return evaluations.max(axis=1)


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
    parts = []
    for first in range(0, len(curve.returns), _TRIALS_AT_ONCE):
        rows = slice(first, first + _TRIALS_AT_ONCE)
        parts.append(_summary(Curve(*(x[rows] if np.ndim(x) else x for x in curve)), goals))
    return np.hstack(parts)


def _summary(curve: Curve, goals: Goals) -> np.ndarray:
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
