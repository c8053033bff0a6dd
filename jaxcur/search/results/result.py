"""What is known of a curriculum once it has been evaluated."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxcur.search.results.experiment_info import ExperimentInfo
from jaxcur.search.results.frames import results_frame
from jaxcur.search.stage import Curriculum
from jaxcur.stats import mean_over_trials

if TYPE_CHECKING:
    from pandas import DataFrame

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
# What depends on the agent alone. Stores and tables keep these rows in this order.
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


class Score(NamedTuple):
    """A curriculum's results without its curves."""

    summary: np.ndarray  # [SUMMARY for each final task, trials]
    source_steps: np.ndarray  # [trials]
    remembered: int  # How many of its last stages shape the agent that leaves it.
    remembered_in_final: int  # How many shape the agent in the final task.

    def of_trial(self, column: int) -> "Score":
        return Score(self.summary[:, [column]], self.source_steps[[column]], *self[2:])


def expand(
    summary: np.ndarray, source_steps: np.ndarray, info: ExperimentInfo
) -> dict[str, np.ndarray]:
    """Returns each metric and both step counts as [..., trials], in a mean over the final tasks."""
    by_final = summary.reshape(*summary.shape[:-2], -1, len(SUMMARY), summary.shape[-1])
    rows = dict(zip(SUMMARY, np.moveaxis(by_final, -2, 0), strict=True))
    weak, sources = rows["weak_time_to_threshold"], source_steps[..., None, :]
    rows["success_rate"] = np.where(np.isnan(weak), np.nan, np.isfinite(weak))
    censored = np.maximum(weak, -np.array(info.most_steps or [np.nan])[:, None])
    if info.total_steps:  # The curve itself counts the source stages.
        rows |= {name: censored for name in ALL_METRICS if name.endswith("time_to_threshold")}
    else:
        rows["time_to_threshold"] = weak - sources
        rows["censored_time_to_threshold"] = censored - sources
    means = {name: rows[name].mean(axis=-2) for name in rows}
    means["source_steps"] = source_steps
    return {
        name: means[name] for name in (*METRICS, "source_steps", "final_steps", *THRESHOLD_METRICS)
    }


class StageResult(NamedTuple):
    """One stage of a curriculum. Its curves are None where a store of format 1 lacks them."""

    name: str
    steps: np.ndarray  # [trials]
    promoted: np.ndarray  # [trials] whether an evaluation reached its `until`
    returns: np.ndarray | None  # [trials, episodes], or [trials, phases] if measured in phases
    actions: np.ndarray | None  # The learning steps behind each of `returns`.
    evaluations: np.ndarray | None  # [trials, phases]


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """One curriculum's outcome. A `Table` has no curves, so there they are None."""

    curriculum: Curriculum
    per_trial: dict[str, np.ndarray]  # Each metric, "source_steps" and "final_steps": [trials]
    returns: np.ndarray | None = None  # [trials, episodes] in the final task
    actions: np.ndarray | None = None  # [trials, episodes]
    evaluations: np.ndarray | None = None  # [trials, phases]
    stages: tuple[StageResult, ...] = ()  # Each stage, and then each final task.

    @property
    def metrics(self) -> dict[str, float]:
        """Each metric's mean. It is NaN if weights diverged or a setting for it is missing."""
        return {name: float(mean_over_trials(self.per_trial[name])) for name in METRICS}

    @property
    def reached_threshold(self) -> int:
        """The number of trials that did."""
        return int((self.per_trial["success_rate"] == 1).sum())

    @property
    def diverged(self) -> int:
        """The number of trials in which the weights did."""
        return int(np.isnan(self.per_trial["jumpstart"]).sum())

    def to_frame(self) -> "DataFrame":
        """Returns a row for each trial."""
        return results_frame([self.curriculum], {k: v[None] for k, v in self.per_trial.items()})

    def __repr__(self) -> str:
        return f"Result({list(self.curriculum)}, {self.metrics})"
