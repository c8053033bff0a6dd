"""The metrics of the paper's Section V, for each trial. Greater is better.

In the formulas, G_i is the return of episode i in the final task, which has N episodes, and g is a
target return. In a task that lasts for a number of steps, evaluation phases stand for episodes.

`summarize` computes what depends on the final task's curve alone, which is what a store keeps.
`metrics_of` adds what also depends on the source tasks' cost.
"""

import numpy as np

from jaxcur.learners.curves import Curve
from jaxcur.search.experiment_info import ExperimentInfo
from jaxcur.tasks.target import Goals, reaches

METRICS = (
    "jumpstart",
    "regret",
    "regret_raw",
    "max_return",
    "time_to_threshold",
    "weak_time_to_threshold",
)
# Where a trial that misses makes time to threshold -∞, these two still tell curricula apart.
THRESHOLD_METRICS = ("success_rate", "censored_time_to_threshold")
ALL_METRICS = (*METRICS, *THRESHOLD_METRICS)
# The rows of a summary, which depend on the agent alone. Stores and tables keep this order.
SUMMARY = (
    "jumpstart",
    "regret",
    "regret_raw",
    "max_return",
    "weak_time_to_threshold",
    "final_steps",
)
# Under `total_steps` the curve spans all stages, and these rows are of the final one alone.
OF_THE_STAGE = [SUMMARY.index("jumpstart"), SUMMARY.index("final_steps")]

_TRIALS_AT_ONCE = 256  # A GPU hands back so many curves that their copies would miss every cache.


def jumpstart(returns: np.ndarray, episodes: int) -> np.ndarray:
    """The paper's P_j = (G_1 + ... + G_E) / E, from [trials, N] returns and E `episodes`."""
    return returns[:, :episodes].mean(axis=1)


def regret_raw(returns: np.ndarray, target: float) -> np.ndarray:
    """The paper's P_r = -(N g - (G_1 + ... + G_N)), from [trials, N] returns and the target g."""
    return returns.sum(axis=1) - returns.shape[1] * target


def regret(returns: np.ndarray, target: float, floor: float) -> np.ndarray:
    """P_r / (N (g - floor)), which is from -1 to 0 as in the paper's tables. 0 if g = floor."""
    span = returns.shape[1] * (target - floor)
    return regret_raw(returns, target) / span if span else np.zeros(len(returns))


def max_return(evaluations: np.ndarray) -> np.ndarray:
    """The paper's P_m, the greatest of the [trials, phases] mean returns of evaluation phases."""
    return evaluations.max(axis=1)


def weak_time_to_threshold(
    actions: np.ndarray, evaluations: np.ndarray, every: int, threshold: float
) -> np.ndarray:
    """-a_g(m_f): minus the actions in the final task until an evaluation reaches the threshold.

    Args:
      actions: [trials, N] the learning steps of each episode.
      evaluations: [trials, phases] mean returns.
      every: The episodes between two evaluation phases, which the paper calls K.
      threshold: The return g to reach.

    Returns:
      [trials] times. A trial that never reaches the threshold has -∞.
    """
    reached = reaches(evaluations, threshold)
    episodes = np.minimum((reached.argmax(axis=1) + 1) * every, actions.shape[1])
    spent = actions.cumsum(axis=1, dtype=np.int64)[np.arange(len(actions)), episodes - 1]
    time = np.where(reached.any(axis=1), 0 - spent, -np.inf)
    return np.where(np.isnan(evaluations[:, 0] + threshold), np.nan, time)


def strong_time_to_threshold(weak: np.ndarray, source_steps: np.ndarray) -> np.ndarray:
    """The paper's P_t = -(a_g(m_f) + Σ a(m_i)), where a(m_i) are the actions in source task i.

    This is the metric `time_to_threshold`. It takes the weak times and the sums of those actions.
    """
    return weak - source_steps


def censored(weak: np.ndarray, most_steps: np.ndarray) -> np.ndarray:
    """max(weak time, -most_steps): a miss counts as the most steps that the final task can take."""
    return np.maximum(weak, -most_steps)


def success_rate(weak: np.ndarray) -> np.ndarray:
    """1 for a trial whose weak time to threshold is finite, and 0 for a trial that missed."""
    return np.where(np.isnan(weak), np.nan, np.isfinite(weak))


def metrics_of(
    summary: np.ndarray, source_steps: np.ndarray, info: ExperimentInfo
) -> dict[str, np.ndarray]:
    """Computes every metric from what a store keeps of a curriculum.

    Args:
      summary: [..., SUMMARY for each final task, trials] from `summarize`.
      source_steps: [..., trials] the learning steps in all source stages.
      info: Of the experiment.

    Returns:
      Each metric, "source_steps" and "final_steps" as [..., trials] means over the final tasks.
    """
    by_final = summary.reshape(*summary.shape[:-2], -1, len(SUMMARY), summary.shape[-1])
    rows = dict(zip(SUMMARY, np.moveaxis(by_final, -2, 0), strict=True))
    weak, sources = rows["weak_time_to_threshold"], source_steps[..., None, :]
    rows["success_rate"] = success_rate(weak)
    censored_weak = censored(weak, np.array(info.most_steps or [np.nan])[:, None])
    if info.total_steps:  # The curve itself counts the source stages.
        rows |= {name: censored_weak for name in ALL_METRICS if name.endswith("time_to_threshold")}
    else:
        rows["time_to_threshold"] = strong_time_to_threshold(weak, sources)
        rows["censored_time_to_threshold"] = strong_time_to_threshold(censored_weak, sources)
    means = {name: row.mean(axis=-2) for name, row in rows.items()}
    means["source_steps"] = source_steps
    return {
        name: means[name] for name in (*METRICS, "source_steps", "final_steps", *THRESHOLD_METRICS)
    }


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
