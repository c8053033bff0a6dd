"""A chosen curriculum on held-out trials: against having none, and against its alternatives."""

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxcur.errors import InputError
from jaxcur.search.results.scorer import curricula_frame
from jaxcur.search.space import Curriculum, describe
from jaxcur.stats import (
    UNBOUNDED,
    Interval,
    TrialData,
    Verdict,
    mean_and_interval,
    mean_over_trials,
    paired_gain,
    verdict,
)
from jaxcur.text import TextTable, listed, multiple, number, percent, plain, with_interval

if TYPE_CHECKING:
    from pandas import DataFrame

BASELINES = {
    "none": "the final task alone",
    "listed": "the source tasks in the file's order",
    "uniform": "a uniform mixture of all tasks",
    "teacher": "a teacher that follows learning progress",
    "auto_teacher": "the default teacher of `jaxcur train`",
}
CHOSEN = "this curriculum"


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """A curriculum against no curriculum, on trials that had no part in choosing the curriculum.

    All intervals are at 95%, and are NaN where they are unknown.

    Attributes:
      trials: The number of held-out trials.
      value: The curriculum's mean.
      interval: The interval of `value`.
      baseline: The mean with no curriculum.
      baseline_interval: The interval of `baseline`.
      gain: The mean difference between the curriculum and no curriculum.
      gain_interval: The interval of `gain`, from pairs of trials with the same random numbers.
      finite: The curriculum's trials with a finite value. For time to threshold, these are the
        trials that reached the threshold.
      baseline_finite: The same count with no curriculum.
    """

    trials: int
    value: float
    interval: Interval
    baseline: float
    baseline_interval: Interval
    gain: float
    gain_interval: Interval
    finite: int
    baseline_finite: int

    @property
    def within_noise(self) -> bool:
        """Whether these trials fail to show that the curriculum beats having none."""
        return self.verdict != "better"

    @property
    def verdict(self) -> Verdict:
        """Whether the curriculum is "better" or "worse" than none, or that is "unclear"."""
        return verdict(self.gain, self.gain_interval, self.trials)

    @classmethod
    def of(
        cls,
        chosen: np.ndarray,
        baseline: np.ndarray,
        bounds: Interval = UNBOUNDED,
        baseline_bounds: Interval = UNBOUNDED,
    ) -> "HeldOut":
        """Takes both curricula's values in the same trials, and the bounds of those values."""
        return cls(
            len(chosen),
            *mean_and_interval(chosen, bounds),
            *mean_and_interval(baseline, baseline_bounds),
            *paired_gain(chosen, baseline, bounds, baseline_bounds),
            finite=int(np.isfinite(chosen).sum()),
            baseline_finite=int(np.isfinite(baseline).sum()),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeldOutScores:
    """All that held-out trials show of a search's choice, against having no curriculum.

    Attributes:
      final: The search's metric in the final task.
      run_steps: The mean learning steps of one trial of the choice.
      success_rate: The share of trials that reach the threshold, if the metric has a threshold.
      censored_time_to_threshold: That metric, if the search's metric has a threshold.
      tests: The search's metric in each test task.
      censored_final: `final`, with a miss of the threshold counted as the most steps in the final
        task. It exists where a miss would make the metric -∞, and is then the figure printed.
      censored_tests: The same for `tests`.
    """

    final: HeldOut
    run_steps: int = 0
    success_rate: HeldOut | None = None
    censored_time_to_threshold: HeldOut | None = None
    tests: dict[str, HeldOut] = dataclasses.field(default_factory=dict)
    censored_final: HeldOut | None = None
    censored_tests: dict[str, HeldOut] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class CurriculumScore:
    """One curriculum on held-out trials, and the chosen curriculum's paired gain over it.

    Attributes:
      curriculum: The stages' names.
      value: The mean over the trials.
      interval: The 95% interval of `value`.
      interquartile_mean: The mean of the middle half of the trials.
      success_rate: The share of trials that reached the threshold.
      gain: The chosen curriculum's value minus this curriculum's.
      gain_interval: The 95% interval of `gain`.
      verdict: Whether the chosen curriculum is "better" or "worse" than this one, or "unclear".
      diverged: The number of trials in which the weights diverged.
    """

    curriculum: tuple[str, ...]
    value: float
    interval: Interval
    interquartile_mean: float
    success_rate: float
    gain: float
    gain_interval: Interval
    verdict: Verdict
    diverged: int = 0

    @classmethod
    def of(
        cls,
        curriculum: tuple[str, ...],
        values: np.ndarray,
        chosen: np.ndarray,
        success: np.ndarray,
        bounds: Interval,
    ) -> "CurriculumScore":
        """Takes [trials] values of this curriculum and of the chosen one, and this one's successes.

        `bounds` are those of both curricula's values, since both have the same total steps.
        """
        value, interval = mean_and_interval(values, bounds)
        gain, gain_interval = paired_gain(chosen, values, bounds)
        return cls(
            curriculum=curriculum,
            value=value,
            interval=interval,
            interquartile_mean=interquartile_mean(values),
            success_rate=float(success.mean()),
            gain=gain,
            gain_interval=gain_interval,
            verdict=verdict(gain, gain_interval, len(values)),
            diverged=int(np.isnan(values).sum()),
        )


def interquartile_mean(samples: np.ndarray) -> float:
    """The mean of the middle half (Agarwal and others, arXiv 2108.13264)."""
    cut = len(samples) // 4
    middle = np.sort(samples)[cut : len(samples) - cut]
    return math.nan if np.isnan(samples).any() else float(mean_over_trials(middle))


@dataclasses.dataclass(frozen=True, repr=False)
class BaselineComparison:
    """A curriculum against its alternatives. It prints as a table and a verdict.

    Attributes:
      metric: The name of the metric.
      total_steps: The steps that each agent trained, in all its tasks together.
      trials: The number of held-out trials.
      chosen: The chosen curriculum's score, or None if the learner cannot keep to a budget.
      others: Each alternative's score, by a baseline's name or by a curriculum's stages. A score
        is None if that alternative was not run.
      reasons: Why each of the `others` that is None was not run.
      counts_cost: Whether the metric is known to be measured after equal steps. Jumpstart is not.
      search_steps: The steps of the search that chose the curriculum, if a search did.
      variations: The scores of the curriculum with a stage left out or two swapped, where a report
        has trained those.
      data: What `trial_data` returns.
    """

    metric: str
    total_steps: int
    trials: int
    chosen: CurriculumScore | None
    others: dict[str, CurriculumScore | None]
    reasons: dict[str, str]
    counts_cost: bool = True
    search_steps: int = 0
    variations: dict[str, CurriculumScore] = dataclasses.field(default_factory=dict)
    data: TrialData | None = dataclasses.field(default=None, compare=False)

    def trial_data(self) -> TrialData:
        """Returns each trial's values and curves, by the names in `standings`."""
        if not self.data:
            raise InputError("this learner cannot be compared at equal total steps")
        return self.data

    @property
    def standings(self) -> dict[str, CurriculumScore]:
        """The scores by name, with the chosen curriculum's first."""
        named = {CHOSEN: self.chosen, **self.others}
        return {name: standing for name, standing in named.items() if standing}

    @property
    def _rivals(self) -> dict[str, CurriculumScore]:
        """All that differ from the chosen curriculum, by their descriptions."""
        chosen = self.chosen.curriculum if self.chosen else None
        rivals = {BASELINES.get(n, f"[{n.strip()}]"): s for n, s in self.standings.items()}
        known = {rival.curriculum for rival in rivals.values()}
        winners = (s for s in self.variations.values() if s.verdict == "worse")
        rivals |= {
            f"[{describe(s.curriculum)}]" if s.curriculum else BASELINES["none"]: s
            for s in winners
            if s.curriculum not in known
        }
        return {name: rival for name, rival in rivals.items() if rival.curriculum != chosen}

    @property
    def recommended(self) -> Curriculum | None:
        """The best rival that beats the chosen curriculum, or else the chosen. None if unknown."""
        if not self.chosen or self.chosen.diverged:
            return None
        winners = [rival for rival in self._rivals.values() if rival.verdict == "worse"]
        return max(winners, key=lambda rival: rival.value, default=self.chosen).curriculum

    @property
    def verdict(self) -> str:
        """The outcome in a few sentences."""
        if not self.chosen:
            return "This learner cannot be compared at equal total steps."
        if self.chosen.diverged:
            return "The weights diverged in some held-out trials, so there is no verdict."
        rivals = {name: rival for name, rival in self._rivals.items() if not rival.diverged}
        sentences = [
            self._against_better(rivals),
            self._against_none(rivals.get(BASELINES["none"])),
        ]
        phrases = {"unclear": "These trials cannot tell it from {}.", "better": "It beats {}."}
        for outcome, phrase in phrases.items():
            names = [
                n for n, s in rivals.items() if s.verdict == outcome and n != BASELINES["none"]
            ]
            sentences += [phrase.format(listed(names))] if names else []
        sentences += [
            f"There is no verdict against {name}: its weights diverged in {rival.diverged} of "
            f"{self.trials} trials."
            for name, rival in self._rivals.items()
            if rival.diverged
        ]
        sentences.append(self._as_good() if self.recommended == self.chosen.curriculum else "")
        return " ".join(filter(None, [*sentences, self._need_for_search(), self._search_cost()]))

    def _against_better(self, rivals: Mapping[str, CurriculumScore]) -> str:
        if not (names := [name for name, rival in rivals.items() if rival.verdict == "worse"]):
            return ""
        best = next(name for name in names if rivals[name].curriculum == self.recommended)
        return f"Use {best} instead: the curriculum loses to {listed(names)}."

    def _against_none(self, none: CurriculumScore | None) -> str:
        assert self.chosen
        if not self.chosen.curriculum:
            return "The choice is no curriculum: the search found none that helps."
        if not none:
            return ""
        if not self.counts_cost:
            relation = {"better": "above", "worse": "below", "unclear": "no different from"}
            return (
                f"Its {self.metric} is {relation[none.verdict]} that of the final task alone. That "
                "does not show whether it repays its steps; compare by regret for that."
            )
        if none.verdict == "better" and self.recommended != self.chosen.curriculum:
            return "It does beat the final task alone, at equal total steps."
        return {
            "better": "The curriculum is worth its cost: it beats the final task alone at equal "
            "total steps.",
            "worse": "The source tasks do not help: with their cost counted, the curriculum is "
            "worse than the final task alone.",
            "unclear": "The source tasks do not help, as far as these trials show: with their cost "
            "counted, the curriculum is no better than the final task alone.",
        }[none.verdict]

    def _as_good(self) -> str:
        simpler = {
            name: score.value
            for name, score in self.standings.items()
            if name in BASELINES and score.verdict != "better" and math.isfinite(score.value)
        }
        best = max(simpler, key=simpler.__getitem__, default="")
        return best and f"A simpler alternative is as good: {BASELINES[best]} ({best})."

    def _need_for_search(self) -> str:
        teacher = self.others.get("auto_teacher")
        if not teacher or teacher.diverged or teacher.verdict == "better" or not self.counts_cost:
            return ""
        if teacher.verdict == "unclear" and not teacher.success_rate:
            return ""
        return (
            "As far as these trials show, no search was needed: `jaxcur train` does it in one run."
        )

    def _search_cost(self) -> str:
        if not self.search_steps:
            return "The steps that it took to choose the curriculum are not counted."
        return (
            f"The search itself is not in these steps: it took {self.search_steps:,}, "
            f"{multiple(self.search_steps / self.total_steps)} times one run."
        )

    def grid(self) -> TextTable:
        when = "at" if self.counts_cost else "in runs of"
        title = f"{self.metric} {when} {self.total_steps:,} total steps"
        return standings_grid(f"{title}, on {self.trials} held-out trials", self.standings)

    def to_frame(self) -> "DataFrame":
        """Returns a pandas data frame with a row for each of the `standings`."""
        rows = [{"name": name, **vars(standing)} for name, standing in self.standings.items()]
        columns = {key: [row[key] for row in rows] for key in rows[0]} if rows else {}
        return curricula_frame(columns.pop("curriculum", []), columns)

    def __repr__(self) -> str:
        grid = self.grid()
        lines = [f"{name} was not run: {why}." for name, why in self.reasons.items()]
        table = (
            [f"{grid.title}, with 95% intervals:", plain(grid.header, grid.rows)]
            if grid.rows
            else []
        )
        return "\n\n".join([*table, "\n".join([*lines, self.verdict])])


def standings_grid(title: str, standings: Mapping[str, CurriculumScore]) -> TextTable:
    """Returns a table with a row for each score."""
    rows = []
    for name, score in standings.items():
        gain = [with_interval(score.gain, score.gain_interval), score.verdict]
        rows.append(
            [
                name,
                with_interval(score.value, score.interval),
                number(score.interquartile_mean),
                percent(score.success_rate),
                *(["", ""] if name == CHOSEN else gain),
            ]
        )
    return TextTable(
        title,
        ["", "Mean", "Middle half", "Succeed", "This curriculum's gain", "This curriculum is"],
        rows,
    )


def label(curriculum: tuple[str, ...]) -> str:
    """Returns a rival curriculum's name. A space sets it apart from a baseline of the same name."""
    name = describe(curriculum)
    return f"{name} " if name in (*BASELINES, CHOSEN) else name
