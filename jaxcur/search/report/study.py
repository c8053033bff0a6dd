"""What the paper's tables and figures show of one experiment."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.experiments.experiment import Experiment
from jaxcur.search.results.held_out_scores import HeldOut
from jaxcur.search.results.result import Result
from jaxcur.search.results.table import Rank, Table
from jaxcur.search.stage import Curriculum

METRIC_LABELS = {
    "jumpstart": "Jumpstart",
    "regret": "Regret",
    "time_to_threshold": "Time to threshold",
    "max_return": "Max-return",
}
COLUMNS = ("Opt", "Greedy", "Depth", "Parallel", "C0")
WIDTHS = range(1, 101)


class ChosenCurriculum(NamedTuple):
    curriculum: Curriculum
    value: float
    rank: Rank | None
    held_out: HeldOut  # For time to threshold, of the censored times.
    held_out_result: Result


class RunDefault(NamedTuple):
    """A metric's setting that the experiment does not give, and that is taken from its runs."""

    final: str  # The final task for which it holds.
    key: str  # As under [metrics].
    value: float  # NaN if the runs cannot give one.
    rule: str  # How the value was taken, or why there is none.


@dataclasses.dataclass(frozen=True)
class Study:
    experiment: Experiment
    table: Table
    choices: dict[str, dict[str, ChosenCurriculum]]  # By metric, and then by one of COLUMNS.
    random: dict[str, float]  # Each metric's mean over all curricula that have a value.
    width_ranks: dict[str, list[float]]  # The parallel search's rank at each of WIDTHS.
    steps: int
    device: str  # Where it trained: "cpu" or "gpu".
    seconds: float
    # The settings taken from the runs. `table` and `choices` use these, and `experiment` does not.
    defaults: Sequence[RunDefault] = ()

    @property
    def diverged(self) -> int:
        return int(np.isnan(self.table.all_values("jumpstart")).sum())
