"""The paper's Tables I and II, and what else is reported in text. It needs no Matplotlib."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcur.envs import return_bounds
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.settings import return_scale
from jaxcur.files import write_csv, write_text
from jaxcur.search.planning import Planner
from jaxcur.search.results.finding import Caveats
from jaxcur.search.results.held_out_scores import HeldOut
from jaxcur.search.results.lookup_table import Rank, Table
from jaxcur.search.results.scorer import Result, StageResult
from jaxcur.search.space import Curriculum, describe
from jaxcur.text import TextTable, latex, markdown, number, precise, with_interval

METRIC_LABELS = {
    "jumpstart": "Jumpstart",
    "regret": "Regret",
    "time_to_threshold": "Time to threshold",
    "max_return": "Max-return",
}
COLUMNS = ("Opt", "Greedy", "Depth", "Parallel", "C0")
WIDTHS = range(1, 101)

_PAPER_TABLES = {"GridWorld": "Table I", "BlockDude": "Table II"}
LEGEND = (
    "A cell gives the rank among all curricula, the number of others tied with it, and the value. "
    "Greater values are better. C0 is no curriculum. Random is the mean over all curricula. "
    "-inf means that a trial never reached the threshold, and has no rank. "
    "The best of many noisy means is partly luck, so act on the values from held-out trials, "
    "which come with 95% intervals. A held-out time to threshold is a censored mean: a trial that "
    "never reached the threshold counts as the most steps that the final task can take. The number "
    "of trials that reached it follows."
)


class ChosenCurriculum(NamedTuple):
    """The curriculum that one search chose for one metric.

    Attributes:
      curriculum: The stages' names.
      value: The curriculum's mean on the search's own trials.
      rank: Where `value` stands among all curricula, or None if it is -∞ or NaN.
      held_out: The curriculum against none, on new trials. For time to threshold, the times are
        censored.
      held_out_result: The curriculum's whole result on those trials.
    """

    curriculum: Curriculum
    value: float
    rank: Rank | None
    held_out: HeldOut
    held_out_result: Result


class RunDefault(NamedTuple):
    """A metric's setting that the experiment does not give, and that is taken from its runs.

    Attributes:
      final: The final task for which the setting holds.
      key: The setting's key, as under `[metrics]`.
      value: The setting's value, or NaN if the runs cannot give one.
      rule: How the value was taken, or why there is none.
    """

    final: str
    key: str
    value: float
    rule: str


@dataclasses.dataclass(frozen=True)
class Study:
    """What `reproduce` found for one experiment.

    Attributes:
      experiment: The experiment as it was given.
      table: The results of all its curricula.
      choices: The chosen curricula by metric, and then by "Opt" for the optimum, "Greedy",
        "Depth", "Parallel", or "C0" for no curriculum.
      random: Each metric's mean over all curricula that have a value.
      width_ranks: By metric, the parallel search's rank at each width from 1 to 100.
      steps: The learning steps that were simulated.
      device: Where the agents were trained: "cpu" or "gpu".
      seconds: How long the study took.
      defaults: The metrics' settings that were taken from the runs. `table` and `choices` use
        these settings, and `experiment` does not.
    """

    experiment: Experiment
    table: Table
    choices: dict[str, dict[str, ChosenCurriculum]]
    random: dict[str, float]
    width_ranks: dict[str, list[float]]
    steps: int
    device: str
    seconds: float
    defaults: Sequence[RunDefault] = ()

    @property
    def diverged(self) -> int:
        return int(np.isnan(self.table.all_values("jumpstart")).sum())


def cell(choice: ChosenCurriculum) -> str:
    if not choice.rank:
        return precise(choice.value)
    tied = f" (+{choice.rank.tied})" if choice.rank.tied else ""
    return f"{choice.rank.rank}{tied} / {precise(choice.value)}"


def random_cell(value: float) -> str:
    return precise(value) if math.isfinite(value) else "-"


def rank_grid(study: Study) -> TextTable:
    info = study.table.info
    domain = type(study.experiment.tasks[0].domain).__name__
    title = (
        f"{_PAPER_TABLES.get(domain, 'Ranks')}, {info.name}: n = {len(info.sources)}, "
        f"L = {info.max_length}, {len(study.table):,} curricula, "
        f"{study.table.agents:,} distinct agents"
    )
    title += f", {study.diverged:,} diverged and unranked" if study.diverged else ""
    rows = [
        [METRIC_LABELS[metric], *map(cell, choices.values()), random_cell(study.random[metric])]
        for metric, choices in study.choices.items()
    ]
    return TextTable(title, ["Metric", *COLUMNS, "Random"], rows)


def defaults_table(study: Study) -> TextTable:
    """Lists the settings that were taken from the runs. It has no rows if all were known."""
    title = (
        f"{study.experiment.name}: settings taken from the runs. "
        "To choose others, set these keys under [metrics]."
    )
    rows = [
        [key, final, "none" if math.isnan(value) else f"{value:.12g}", rule]
        for final, key, value, rule in study.defaults
    ]
    return TextTable(title, ["Key", "Final task", "Value", "Why"], rows)


def ranks_and_defaults(studies: Sequence[Study]) -> Iterator[TextTable]:
    """Yields each experiment's ranks, followed by any settings that were taken from its runs."""
    for study in studies:
        yield rank_grid(study)
        if study.defaults:
            yield defaults_table(study)


def held_out_table(study: Study) -> TextTable:
    rows = []
    for metric, choices in study.choices.items():
        for column, choice in choices.items():
            held_out = choice.held_out
            value = with_interval(held_out.value, held_out.interval, precise)
            if metric == "time_to_threshold" and not math.isnan(held_out.value):
                value += f" ({choice.held_out_result.reached_threshold} reached)"
            gain = (
                with_interval(held_out.gain, held_out.gain_interval, precise)
                if choice.curriculum
                else ""
            )
            gain = gain if math.isfinite(held_out.gain) else ""
            gain += ", within noise" if gain and held_out.verdict == "unclear" else ""
            names = describe(choice.curriculum)
            rows.append([METRIC_LABELS[metric], column, names, precise(choice.value), value, gain])
    title = f"{study.experiment.name} on {held_out.trials} held-out trials"
    return TextTable(
        title,
        ["Metric", "Choice", "Curriculum", "As chosen", "Held-out", "Held-out gain"],
        rows,
    )


def write_grids(studies: Sequence[Study], folder: Path) -> None:
    grids = [*ranks_and_defaults(studies), *map(held_out_table, studies)]
    text = "\n".join(["# Tables\n", LEGEND + "\n", *map(markdown, grids)])
    write_text(folder / "tables.md", text)
    write_text(folder / "tables.tex", "\n".join(map(latex, grids)))
    header = ["experiment", "metric", "choice", "curriculum", "rank", "tied", "value"]
    held_out = ["held_out", "held_out_low", "held_out_high"]
    write_csv(folder / "tables.csv", [*header, *held_out], _records(studies))


def _records(studies: Sequence[Study]) -> Iterator[list[object]]:
    for study in studies:
        for metric, choices in study.choices.items():
            place = study.experiment.name, metric
            for column, (curriculum, value, rank, held_out, _) in choices.items():
                standing = *(rank or (None, None)), value
                yield [
                    *place,
                    column,
                    ",".join(curriculum),
                    *standing,
                    held_out.value,
                    *held_out.interval,
                ]
            mean = study.random[metric] if math.isfinite(study.random[metric]) else None
            yield [*place, "Random", None, None, None, mean, None, None, None]


def stage_grid(result: Result, planner: Planner) -> TextTable:
    def row(stage: StageResult) -> list[str]:
        promotes = planner.plan(stage.name).until is not None
        return [
            stage.name,
            f"{stage.steps.mean():,.0f}",
            "" if stage.returns is None else number(stage.returns[:, -1].mean()),
            f"{stage.promoted.sum()} of {len(stage.promoted)}" if promotes else "",
        ]

    header = ["Stage", "Mean steps", "Last return", "Promoted"]
    return TextTable("The stages", header, list(map(row, result.stages)))


def _goal_out_of_reach(planner: Planner) -> bool:
    experiment = planner.experiment
    finals = (experiment.by_name[name] for name in experiment.finals)
    return any(map(return_bounds.goal_out_of_reach, finals))


def caveats(planner: Planner) -> Caveats:
    """Returns what a reader must know before trusting an experiment's numbers."""
    notes = []
    if _goal_out_of_reach(planner):
        notes.append(
            "No agent can reach the goal within max_steps, so these values say nothing of that."
        )
    scales = (
        return_scale(planner.experiment.by_name[name], planner.experiment.metrics)
        for name in planner.experiment.finals
    )
    if "regret" not in planner.info.missing and math.isnan(sum(map(sum, scales))):
        notes.append(
            "The range of returns is unknown, so regret here is the mean evaluation return, less "
            "regret_target if that is set."
        )
    return Caveats(tuple(notes), _goal_out_of_reach(planner))
