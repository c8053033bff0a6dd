"""A curriculum against its alternatives at equal total steps, as numbers and in words."""

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from jaxcur.curricula.stage import describe
from jaxcur.results.frames import curricula_frame
from jaxcur.results.statistics import CurriculumScore
from jaxcur.results.text import TextTable, number, percent, plain, with_interval

if TYPE_CHECKING:
    from pandas import DataFrame

BASELINES = {
    "none": "the final task alone",
    "listed": "the source tasks in the file's order",
    "uniform": "a uniform mixture of all tasks",
    "teacher": "a teacher that follows learning progress",
}
CHOSEN = "this curriculum"


@dataclasses.dataclass(frozen=True, repr=False)
class BaselineComparison:
    """It prints as a table and a verdict."""

    metric: str
    total_steps: int
    trials: int
    chosen: CurriculumScore | None  # None if the learner cannot keep to a budget.
    others: dict[str, CurriculumScore | None]  # By a baseline's name, or a curriculum's stages.
    reasons: dict[str, str]  # For each of the others that is None.

    @property
    def standings(self) -> dict[str, CurriculumScore]:
        named = {CHOSEN: self.chosen, **self.others}
        return {name: standing for name, standing in named.items() if standing}

    @property
    def verdict(self) -> str:
        if not self.chosen:
            return "This learner cannot be compared at equal total steps."
        others = {name: s for name, s in self.standings.items() if name != CHOSEN}
        if math.isnan(self.chosen.value):
            return "The weights diverged in some held-out trials, so there is no verdict."
        rivals = {n: s for n, s in others.items() if s.curriculum != self.chosen.curriculum}
        said = [self._on_none(rivals.pop("none", None))]
        phrases = {
            "worse": "It loses to {}.",
            "unclear": "These trials cannot tell it from {}.",
            "better": "It beats {}.",
        }
        for verdict, phrase in phrases.items():
            if names := [name for name, standing in rivals.items() if standing.verdict == verdict]:
                said.append(phrase.format(_listed([BASELINES.get(n, f"[{n}]") for n in names])))
        simpler = [n for n, s in others.items() if n in BASELINES and s.verdict != "better"]
        if simpler := [name for name in simpler if math.isfinite(others[name].value)]:
            best = max(simpler, key=lambda name: others[name].value)
            said.append(f"A simpler alternative is as good: {BASELINES[best]} ({best}).")
        return " ".join(filter(None, said))

    def _on_none(self, none: CurriculumScore | None) -> str:
        if self.chosen and not self.chosen.curriculum:
            return "The choice is no curriculum: the source tasks do not help."
        phrases = {
            "better": "The curriculum is worth its cost: it beats the final task alone.",
            "worse": "The source tasks do not help: with their cost counted, the curriculum is "
            "worse than the final task alone.",
            "unclear": "The source tasks do not help, as far as these trials show: with their cost "
            "counted, the curriculum is no better than the final task alone.",
        }
        return phrases[none.verdict] if none else ""

    def grid(self) -> TextTable:
        title = (
            f"{self.metric} at {self.total_steps:,} total steps, on {self.trials} held-out trials"
        )
        return standings_grid(title, self.standings)

    def to_frame(self) -> "DataFrame":
        rows = [{"name": name, **vars(standing)} for name, standing in self.standings.items()]
        columns = {key: [row[key] for row in rows] for key in rows[0]} if rows else {}
        return curricula_frame(columns.pop("curriculum", []), columns)

    def __repr__(self) -> str:
        grid, lines = (
            self.grid(),
            [f"{name} was not run: {why}." for name, why in self.reasons.items()],
        )
        table = (
            [f"{grid.title}, with 95% intervals:", plain(grid.header, grid.rows)]
            if grid.rows
            else []
        )
        return "\n\n".join([*table, "\n".join([*lines, self.verdict])])


def standings_grid(title: str, standings: Mapping[str, CurriculumScore]) -> TextTable:
    rows = [
        [
            name,
            with_interval(each.value, each.interval),
            number(each.interquartile_mean),
            percent(each.success_rate),
            *(
                ["", ""]
                if name == CHOSEN
                else [with_interval(each.gain, each.gain_interval), each.verdict]
            ),
        ]
        for name, each in standings.items()
    ]
    return TextTable(title, ["", "Mean", "Middle half", "Succeed", "Gain over it", "Verdict"], rows)


def label(curriculum: tuple[str, ...]) -> str:
    """Never a baseline's name, even if a task has it."""
    return describe(curriculum) + " " * (describe(curriculum) in (*BASELINES, CHOSEN))


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
