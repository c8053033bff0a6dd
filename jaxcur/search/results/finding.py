"""What a search found, as numbers and in words."""

import dataclasses
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jaxcur.errors import InputError
from jaxcur.search.algorithms.problem import Progress
from jaxcur.search.results.baseline_comparison import BaselineComparison
from jaxcur.search.results.frames import curricula_frame
from jaxcur.search.results.held_out_scores import HeldOut
from jaxcur.search.stage import Curriculum, describe
from jaxcur.text import TextTable, multiple, number, percent, plain, with_interval

if TYPE_CHECKING:
    from pandas import DataFrame

OWN_SCORE = "the score"  # The metric of ask and tell.
_AGAINST_NONE = {
    "better": "better than none",
    "worse": "worse than none",
    "unclear": "not told from none",
}


class Tried(NamedTuple):
    curriculum: Curriculum
    value: float
    trials: int


@dataclasses.dataclass(frozen=True)
class Finding:
    """`value` and `baseline` come from the search's own trials. It prints as the command does."""

    curriculum: Curriculum
    value: float
    baseline: float  # With no curriculum.
    evaluations: int  # Distinct curricula asked for, the empty one included.
    agents: int  # Distinct agents among them.
    diverged: int  # Curricula without a value, which are never chosen.
    held_out: HeldOut | None
    history: list[Progress]
    tied: bool = False  # Whether all that were evaluated have one value.
    metric: str = ""
    tried: list[Tried] = dataclasses.field(default_factory=list)  # Best first.
    runners_up: list[Curriculum] = dataclasses.field(default_factory=list)  # Within its noise.
    # On the held-out trials, where time to threshold is the metric.
    success_rate: HeldOut | None = None
    censored_time_to_threshold: HeldOut | None = None
    tests: dict[str, HeldOut] = dataclasses.field(default_factory=dict)  # By test task.
    baselines: BaselineComparison | None = None
    caveats: list[str] = dataclasses.field(default_factory=list)
    goal_out_of_reach: bool = False
    cost_counted: bool = False  # Whether the metric counts the steps in source tasks.
    raced: bool = False
    search_steps: int = 0  # Of learning, with any race. Shared training counts once.
    run_steps: int = 0  # Of one trial of the winner.
    failed: int = 0  # Of the `diverged` curricula, those ruled out because a job failed.
    misses: int = 0  # The winner's trials in `auto` that scored -∞, if others did not.
    # `held_out` and `tests`, with a miss of the threshold counted as the most steps in the final
    # task. They exist where a miss would make the metric -∞, and are then the ones printed.
    censored_held_out: HeldOut | None = None
    censored_tests: dict[str, HeldOut] = dataclasses.field(default_factory=dict)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def reported_by(self, write: Callable[["Finding", Path], "Finding"]) -> "Finding":
        object.__setattr__(self, "_write", write)
        return self

    def with_baselines(self, comparison: BaselineComparison) -> "Finding":
        comparison = dataclasses.replace(comparison, search_steps=self.search_steps)
        return dataclasses.replace(self, baselines=comparison, run_steps=comparison.total_steps)

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Writes report.html. It trains the baselines and the winner's variations for that."""
        self.reported(folder)
        return Path(folder, "report.html")

    def reported(self, folder: str | os.PathLike[str]) -> "Finding":
        """Writes the report, and returns the finding with the verdict that is in it."""
        if not hasattr(self, "_write"):
            raise InputError("report: this needs the result of a search that trained, as returned")
        return self._write(self, Path(folder))

    def to_frame(self) -> "DataFrame":
        """Returns a row for each curriculum tried, best first."""
        curricula, values, trials = zip(*self.tried, strict=True)
        chosen = [curriculum == self.curriculum for curriculum in curricula]
        return curricula_frame(curricula, {"value": values, "trials": trials, "chosen": chosen})

    @property
    def _never_reached(self) -> bool:
        return self.value == -math.inf and not self.misses

    @property
    def headline(self) -> str:
        if self._never_reached:
            return (
                "No curriculum reached the threshold in every trial. Lower it, train for longer, "
                "or search by censored_time_to_threshold."
            )
        return f"Best curriculum for {self.metric}: {describe(self.curriculum)}"

    @property
    def cost(self) -> str:
        steps = self.search_steps or (self.history[-1].steps if self.history else 0)
        runs = f": {multiple(steps / self.run_steps)} times one run" if self.run_steps else ""
        return f"The search took {steps:,} learning steps, with shared training counted once{runs}."

    def grid(self) -> TextTable:
        trials = next((t.trials for t in self.tried if t.curriculum == self.curriculum), 0)
        header = ["", f"The search's {trials} trials"]
        rows = [
            ["This curriculum", number(self.value)],
            ["No curriculum", number(self.baseline)],
            ["Gain", number(self.value - self.baseline)],
        ]
        columns = {}
        if self.held_out:
            title = f"{self.held_out.trials} held-out trials [95% interval]"
            columns[title] = _cells(self.held_out, self.censored_held_out)
        for name, held_out in self.tests.items():
            columns[f"Test task {name}"] = _cells(held_out, self.censored_tests.get(name))
        for title, cells in columns.items():
            header.append(title)
            for row, cell in zip(rows, cells, strict=True):
                row.append(cell)
        return TextTable("Against no curriculum", header, rows if self.curriculum else rows[1:2])

    @property
    def remarks(self) -> list[str]:
        """The verdict against no curriculum, and what qualifies it."""
        said = [*self.caveats, self._verdict()]
        if self.misses:
            said.append(f"{self.misses} of the winner's own trials missed the threshold.")
        if self.misses and math.isfinite(self.value):
            said.append("The search's means count a miss as the most steps in the final task.")
        if (share := self.success_rate) and (time := self.censored_time_to_threshold):
            said.append(
                f"{percent(share.value)} of the held-out trials reached the threshold with this "
                f"curriculum, and {percent(share.baseline)} without. {self._on_misses(time)}"
            )
        if self.runners_up:
            shown = "; ".join(map(describe, self.runners_up[:3]))
            more = f"; and {len(self.runners_up) - 3} more" if self.runners_up[3:] else ""
            advice = "" if self.raced else " --algorithm=auto spends its trials on the close ones."
            said.append(f"The search cannot tell the winner from: {shown}{more}.{advice}")
        if self.curriculum and self.held_out and self.metric == OWN_SCORE:
            said.append("That counts the source tasks' own cost only if your score does.")
        elif self.curriculum and self.held_out and not (self.baselines or self.cost_counted):
            how = (
                "--metric=regret --baselines=all"
                if "jumpstart" in self.metric
                else "--baselines=all"
            )
            said.append(f"That leaves out the source tasks' own cost. {how} counts it.")
        return list(filter(None, said))

    def _on_misses(self, time: HeldOut) -> str:
        """Says what a miss counts as. It gives the censored `time` where the table lacks it."""
        if self.censored_held_out:
            return "The held-out means count a miss as the most steps in the final task."
        return (
            f"With a miss counted as the whole budget, the values are {number(time.value)} and "
            f"{number(time.baseline)}: a gain of {with_interval(time.gain, time.gain_interval)}, "
            f"so by that time this curriculum is {_AGAINST_NONE[time.verdict]}."
        )

    def _verdict(self) -> str:
        held_out = self.censored_held_out or self.held_out
        if self.goal_out_of_reach or self._never_reached:
            return ""
        if self.tied:
            return "All curricula that were tried tie, so none is better than another."
        if not held_out:
            return ""
        if not self.curriculum:
            return "No curriculum that was tried beats learning the final task directly."
        if math.isnan(held_out.value) or math.isnan(held_out.baseline):
            return "The weights diverged in some held-out trials, so the gain is unknown."
        if not math.isfinite(held_out.gain):
            return "One miss makes a mean -inf, so the gain in this metric is unknown."
        return {
            "worse": "On held-out trials this curriculum is worse than none: its win was luck. "
            "Train on the final task alone.",
            "unclear": "The gain over no curriculum is within the noise. Try more --trials, or "
            "--race.",
            "better": "The gain over no curriculum holds on held-out trials.",
        }[held_out.verdict]

    def __repr__(self) -> str:
        counts = f"Evaluated {self.evaluations:,} curricula ({self.agents:,} distinct agents)."
        lines, grid = [self.headline, counts, self.cost], self.grid()
        if diverged := self.diverged - self.failed:
            lines.append(f"The weights diverged in {diverged:,} curricula, which are not ranked.")
        if self.failed:
            lines.append(f"A job failed in {self.failed:,} curricula, which are not ranked.")
        parts = ["\n".join(lines), plain(grid.header, grid.rows), "\n".join(self.remarks)]
        return "\n\n".join(filter(None, [*parts, repr(self.baselines) if self.baselines else ""]))


def _cells(held_out: HeldOut, censored: HeldOut | None) -> list[str]:
    """Returns the curriculum's value, that of no curriculum, and the gain, with their intervals."""
    shown = censored or held_out
    value = with_interval(shown.value, shown.interval)
    baseline = with_interval(shown.baseline, shown.baseline_interval)
    if censored:
        value += f" ({held_out.finite} reached)"
        baseline += f" ({held_out.baseline_finite} reached)"
    return [value, baseline, with_interval(shown.gain, shown.gain_interval)]
