"""What a search found, as numbers and in words."""

import dataclasses
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jaxcur.errors import InputError
from jaxcur.search.algorithms.problem import Answer, Problem, Progress
from jaxcur.search.results.held_out_scores import BaselineComparison, HeldOut, HeldOutScores
from jaxcur.search.results.scorer import curricula_frame
from jaxcur.search.space import Curriculum, describe
from jaxcur.text import TextTable, multiple, number, percent, plain, with_interval

if TYPE_CHECKING:
    from pandas import DataFrame

OWN_SCORE = "the score"  # The metric of ask and tell.
_AGAINST_NONE = {
    "better": "better than none",
    "worse": "worse than none",
    "unclear": "neither clearly better nor clearly worse than none",
}


class Tried(NamedTuple):
    """A curriculum that a search has evaluated, with its mean over so many trials."""

    curriculum: Curriculum
    value: float
    trials: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchRecord:
    """What a search's own trials show. `Finding` describes the fields that it hands on."""

    curriculum: Curriculum
    metric: str
    value: float
    baseline: float
    evaluations: int
    agents: int
    diverged: int
    tied: bool
    history: list[Progress]
    tried: list[Tried]
    runners_up: list[Curriculum]
    raced: bool  # Whether the finalists were compared on further trials.
    steps: int
    run_steps: int  # Of one trial of the winner.
    misses: int  # The winner's single trials that scored -∞, if others did not.
    failed: int  # Of the `diverged` curricula, those ruled out because a job failed.
    counts_source_steps: bool  # Whether the metric charges for the steps in source tasks.

    @classmethod
    def of(
        cls,
        problem: Problem,
        answer: Answer,
        *,
        metric: str,
        trials: int,
        canonical: Callable[[Curriculum], Curriculum] = tuple,
        race_steps: int = 0,
        failed: int = 0,
        counts_source_steps: bool = False,
    ) -> "SearchRecord":
        """Sums up a search.

        Args:
          problem: The search's record.
          answer: Its choice.
          metric: The metric's name.
          trials: Of each curriculum that was not given single trials.
          canonical: Maps the curricula that leave the same agent to one curriculum.
          race_steps: The learning steps of a race that followed the search.
          failed: As in the record.
          counts_source_steps: As in the record.
        """
        values, winner = problem.values, answer.curriculum
        counts = {c: len(by_trial) for c, by_trial in problem.trial_values.items()}
        # A mean of few trials is mostly luck, so those with more come first.
        order = sorted(problem.ranked(), key=lambda curriculum: -counts.get(curriculum, 0))
        single_trials = list(problem.trial_values.get(winner, {}).values())
        misses = single_trials.count(-math.inf) if any(map(math.isfinite, single_trials)) else 0
        return cls(
            curriculum=winner,
            metric=metric,
            value=values[winner],
            baseline=values[()],
            evaluations=len(values),
            agents=len(set(map(canonical, values))),
            diverged=sum(map(math.isnan, values.values())),
            tied=len(values) > 1 and len(set(values.values())) == 1 and not misses,
            history=problem.history,
            tried=[Tried(c, values[c], counts.get(c, trials)) for c in order],
            runners_up=list(answer.runners_up),
            raced=answer.raced,
            steps=problem.steps + race_steps,
            run_steps=round(problem.run_steps.get(winner, 0)),
            misses=misses,
            failed=failed,
            counts_source_steps=counts_source_steps,
        )


class Caveats(NamedTuple):
    """What a reader must know before trusting an experiment's numbers."""

    notes: tuple[str, ...] = ()
    goal_out_of_reach: bool = False  # Then there is no verdict.


@dataclasses.dataclass(frozen=True)
class Finding:
    """What a search found. It prints as `jaxcur search` does, and has that command's JSON keys.

    Attributes:
      search: What the search's own trials show.
      held_out_scores: What new trials show of the winner, if any were trained.
      baselines: The comparison with baselines at equal total steps, if one was asked for.
      caveats: Warnings about the experiment.
      reporter: Trains what a report needs, writes the report, and returns its comparison.
    """

    search: SearchRecord
    held_out_scores: HeldOutScores | None = None
    baselines: BaselineComparison | None = None
    caveats: Caveats = Caveats()  # noqa: RUF009
    reporter: Callable[["Finding", Path], BaselineComparison] | None = dataclasses.field(
        default=None, compare=False
    )

    def __reduce__(self) -> tuple[object, ...]:
        # The reporter holds an evaluator, which cannot be pickled.
        return Finding, (self.search, self.held_out_scores, self.baselines, self.caveats)

    @property
    def curriculum(self) -> Curriculum:
        """The winner, as a tuple of its stages' names."""
        return self.search.curriculum

    @property
    def metric(self) -> str:
        """The name of the metric."""
        return self.search.metric

    @property
    def value(self) -> float:
        """The winner's mean on the search's own trials, which luck flatters."""
        return self.search.value

    @property
    def baseline(self) -> float:
        """The mean with no curriculum, on the search's own trials."""
        return self.search.baseline

    @property
    def evaluations(self) -> int:
        """The distinct curricula that were asked for, the empty one included."""
        return self.search.evaluations

    @property
    def agents(self) -> int:
        """The distinct agents that those curricula leave."""
        return self.search.agents

    @property
    def diverged(self) -> int:
        """The curricula without a value, which are never chosen."""
        return self.search.diverged

    @property
    def failed(self) -> int:
        """Of the `diverged` curricula, those that ask and tell ruled out because a job failed."""
        return self.search.failed

    @property
    def tied(self) -> bool:
        """Whether all curricula that were evaluated have one value."""
        return self.search.tied

    @property
    def history(self) -> list[Progress]:
        """The evaluations, the learning steps and the best value, after each evaluation."""
        return self.search.history

    @property
    def tried(self) -> list[Tried]:
        """Each curriculum with its value and its number of trials, best first."""
        return self.search.tried

    @property
    def runners_up(self) -> list[Curriculum]:
        """The curricula that the search cannot tell from the winner."""
        return self.search.runners_up

    @property
    def search_steps(self) -> int:
        """The learning steps of the search, with any race. Shared training counts once."""
        return self.search.steps

    @property
    def held_out(self) -> HeldOut | None:
        """The winner against no curriculum, on trials that the search never saw."""
        return self.held_out_scores.final if self.held_out_scores else None

    @property
    def censored_held_out(self) -> HeldOut | None:
        """`held_out` with each miss of the threshold censored, where a miss would give -∞."""
        return self.held_out_scores.censored_final if self.held_out_scores else None

    @property
    def success_rate(self) -> HeldOut | None:
        """The share of held-out trials that reach the threshold, if the metric has one."""
        return self.held_out_scores.success_rate if self.held_out_scores else None

    @property
    def censored_time_to_threshold(self) -> HeldOut | None:
        """The censored time on held-out trials, if the metric has a threshold."""
        return self.held_out_scores.censored_time_to_threshold if self.held_out_scores else None

    @property
    def tests(self) -> dict[str, HeldOut]:
        """Like `held_out`, for each test task."""
        return self.held_out_scores.tests if self.held_out_scores else {}

    @property
    def censored_tests(self) -> dict[str, HeldOut]:
        """Like `censored_held_out`, for each test task."""
        return self.held_out_scores.censored_tests if self.held_out_scores else {}

    @property
    def run_steps(self) -> int:
        """The learning steps of one trial of the winner."""
        if self.baselines:
            return self.baselines.total_steps
        if self.held_out_scores and self.held_out_scores.run_steps:
            return self.held_out_scores.run_steps
        return self.search.run_steps

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Writes report.html. It trains the baselines and the winner's variations for that.

        Args:
          folder: Where the page, its tables and its figures go.

        Returns:
          The path of the page.

        Raises:
          InputError: If the search did not train, or the finding has been pickled since.
        """
        self.reported(folder)
        return Path(folder, "report.html")

    def reported(self, folder: str | os.PathLike[str]) -> "Finding":
        """Like `report`, but returns the finding with the comparison that is in the report."""
        if not self.reporter:
            raise InputError(
                "report: this needs the result of a search that trained, as find_curriculum "
                "returned it; a result that was pickled, or is from a table or AskTell, has none"
            )
        return dataclasses.replace(self, baselines=self.reporter(self, Path(folder)))

    def to_frame(self) -> "DataFrame":
        """Returns a pandas data frame with a row for each curriculum tried, best first."""
        curricula, values, trials = zip(*self.tried, strict=True)
        chosen = [curriculum == self.curriculum for curriculum in curricula]
        return curricula_frame(curricula, {"value": values, "trials": trials, "chosen": chosen})

    @property
    def _never_reached(self) -> bool:
        return self.value == -math.inf and not self.search.misses

    @property
    def headline(self) -> str:
        """A sentence that names the winner."""
        if self._never_reached:
            return (
                "No curriculum reached the threshold in every trial. Lower the threshold, train "
                "for longer, or search by censored_time_to_threshold."
            )
        return f"Best curriculum for {self.metric}: {describe(self.curriculum)}"

    @property
    def cost(self) -> str:
        """A sentence on the steps that the search took."""
        steps = self.search_steps
        runs = f": {multiple(steps / self.run_steps)} times one run" if self.run_steps else ""
        return f"The search took {steps:,} learning steps, with shared training counted once{runs}."

    def grid(self) -> TextTable:
        """Returns the table of the winner against no curriculum."""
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
        sentences = [*self.caveats.notes, self._verdict()]
        if self.search.misses:
            sentences.append(
                f"{self.search.misses} of the winner's own trials missed the threshold."
            )
        if self.search.misses and math.isfinite(self.value):
            sentences.append("The search's means count a miss as the most steps in the final task.")
        if (share := self.success_rate) and (time := self.censored_time_to_threshold):
            sentences.append(
                f"{percent(share.value)} of the held-out trials reached the threshold with this "
                f"curriculum, and {percent(share.baseline)} without. {self._on_misses(time)}"
            )
        if self.runners_up:
            shown = "; ".join(map(describe, self.runners_up[:3]))
            more = f"; and {len(self.runners_up) - 3} more" if self.runners_up[3:] else ""
            advice = (
                ""
                if self.search.raced
                else " --algorithm=auto spends its trials on the close ones."
            )
            sentences.append(f"The search cannot tell the winner from: {shown}{more}.{advice}")
        if self.curriculum and self.held_out and self.metric == OWN_SCORE:
            sentences.append("That counts the source tasks' own cost only if your score does.")
        elif self.curriculum and self.held_out and not self.search.counts_source_steps:
            sentences.append(
                f"That leaves out the source tasks' own cost. {self._what_counts_it()}"
            )
        return list(filter(None, sentences))

    def _what_counts_it(self) -> str:
        """Returns a sentence that points to the comparison at an equal total of steps."""
        if self.baselines:
            return "The baselines count it."
        if "jumpstart" in self.metric:
            return "--metric=regret --baselines=all counts it."
        return "--baselines=all counts it."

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
        if self.caveats.goal_out_of_reach or self._never_reached:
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
            return (
                "A trial that misses the threshold makes the mean -inf, so the gain in this "
                "metric is unknown."
            )
        return {
            "worse": "On held-out trials this curriculum is worse than none: its win was luck. "
            "Train on the final task alone.",
            "unclear": "The gain over no curriculum is within the noise. Try more --trials, or "
            "--race.",
            "better": "The gain over no curriculum holds on held-out trials.",
        }[held_out.verdict]

    def __repr__(self) -> str:
        counts = f"Evaluated {self.evaluations:,} curricula ({self.agents:,} distinct agents)."
        lines = [self.headline, counts, self.cost]
        grid = self.grid()
        if diverged := self.diverged - self.search.failed:
            lines.append(f"The weights diverged in {diverged:,} curricula, which are not ranked.")
        if self.search.failed:
            lines.append(f"A job failed in {self.search.failed:,} curricula, which are not ranked.")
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
