"""What is known of a curriculum once it has been evaluated."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxcur.search.metrics import METRICS
from jaxcur.search.results.frames import results_frame
from jaxcur.search.stage import Curriculum
from jaxcur.stats import mean_over_trials

if TYPE_CHECKING:
    from pandas import DataFrame


class Score(NamedTuple):
    """A curriculum's results without its curves."""

    summary: np.ndarray  # [SUMMARY for each final task, trials]
    source_steps: np.ndarray  # [trials]
    remembered: int  # How many of its last stages shape the agent at the curriculum's end.
    remembered_in_final: int  # How many shape the agent in the final task.

    def of_trial(self, column: int) -> "Score":
        """Returns the score of one trial, by its place among this score's trials."""
        return Score(self.summary[:, [column]], self.source_steps[[column]], *self[2:])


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
    """One curriculum's outcome in each trial. A `Table` has no curves, so there they are None.

    Attributes:
      curriculum: The stages' names.
      per_trial: [trials] values of each metric, and of "source_steps" and "final_steps".
      returns: [trials, episodes] in the final task. In a task that lasts for a number of steps,
        the evaluation phases stand for the episodes.
      actions: [trials, episodes] the learning steps behind each of `returns`.
      evaluations: [trials, phases] the mean return of each evaluation phase in the final task.
      stages: The steps and the curves of each stage, and then of each final task.
    """

    curriculum: Curriculum
    per_trial: dict[str, np.ndarray]
    returns: np.ndarray | None = None
    actions: np.ndarray | None = None
    evaluations: np.ndarray | None = None
    stages: tuple[StageResult, ...] = ()

    @property
    def metrics(self) -> dict[str, float]:
        """Each metric's mean. It is NaN if the weights diverged or the metric lacks a setting."""
        return {name: float(mean_over_trials(self.per_trial[name])) for name in METRICS}

    @property
    def reached_threshold(self) -> int:
        """The number of trials that reached the threshold."""
        return int((self.per_trial["success_rate"] == 1).sum())

    @property
    def diverged(self) -> int:
        """The number of trials in which the weights diverged."""
        return int(np.isnan(self.per_trial["jumpstart"]).sum())

    def to_frame(self) -> "DataFrame":
        """Converts `per_trial` for pandas.

        Returns:
          A data frame with a row for each trial.

        Raises:
          InputError: If the extra `pandas` is not installed.
        """
        return results_frame([self.curriculum], {k: v[None] for k, v in self.per_trial.items()})

    def __repr__(self) -> str:
        return f"Result({list(self.curriculum)}, {self.metrics})"
