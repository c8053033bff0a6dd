"""What is known of a curriculum once it has been evaluated."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxcur.curricula.stage import Curriculum
from jaxcur.results.statistics import mean_over_trials

METRICS = (
    "jumpstart",
    "regret",
    "regret_raw",
    "max_return",
    "time_to_threshold",
    "weak_time_to_threshold",
)
# What depends on the agent alone. Stores and tables keep these rows in this order.
SUMMARY = (
    "jumpstart",
    "regret",
    "regret_raw",
    "max_return",
    "weak_time_to_threshold",
    "final_steps",
)


class Score(NamedTuple):
    """A curriculum's results without its curves."""

    summary: np.ndarray  # [SUMMARY, trials]
    source_steps: np.ndarray  # [trials]
    remembered: int  # How many of its last stages shape the agent that leaves it.
    remembered_in_final: int  # How many shape the agent in the final task.

    def of_trial(self, column: int) -> "Score":
        return Score(self.summary[:, [column]], self.source_steps[[column]], *self[2:])


def expand(summary: np.ndarray, source_steps: np.ndarray) -> dict[str, np.ndarray]:
    """Returns each metric and both step counts, as [..., trials]."""
    rows = dict(zip(SUMMARY, np.moveaxis(summary, -2, 0), strict=True))
    rows["time_to_threshold"] = rows["weak_time_to_threshold"] - source_steps
    rows["source_steps"] = source_steps
    return {name: rows[name] for name in (*METRICS, "source_steps", "final_steps")}


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """One curriculum's outcome. A `Table` has no curves, so there the last three are None."""

    curriculum: Curriculum
    per_trial: dict[str, np.ndarray]  # Each metric, "source_steps" and "final_steps": [trials]
    returns: np.ndarray | None = None  # [trials, episodes] in the final task
    actions: np.ndarray | None = None  # [trials, episodes]
    evaluations: np.ndarray | None = None  # [trials, phases]

    @property
    def metrics(self) -> dict[str, float]:
        """Each metric's mean. It is NaN if weights diverged or a setting for it is missing."""
        return {name: float(mean_over_trials(self.per_trial[name])) for name in METRICS}

    @property
    def reached_threshold(self) -> int:
        """The number of trials that did."""
        return int(np.isfinite(self.per_trial["time_to_threshold"]).sum())

    @property
    def diverged(self) -> int:
        """The number of trials in which the weights did."""
        return int(np.isnan(self.per_trial["jumpstart"]).sum())

    def __repr__(self) -> str:
        return f"Result({list(self.curriculum)}, {self.metrics})"
