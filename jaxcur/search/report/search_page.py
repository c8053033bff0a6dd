"""The report of one search."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxcur.experiments.provenance import environment, settings_of
from jaxcur.plotting import line_style, panels, styled, write_figures
from jaxcur.search.planning import Planner
from jaxcur.search.report.task_drawings import task_pictures
from jaxcur.search.report.text_tables import stage_grid
from jaxcur.search.results.finding import Finding, Tried
from jaxcur.search.results.held_out_scores import (
    BASELINES,
    CHOSEN,
    BaselineComparison,
    CurriculumScore,
    standings_grid,
)
from jaxcur.search.results.scorer import Result
from jaxcur.search.space import describe
from jaxcur.stats import Interval, confidence_band
from jaxcur.text import TextTable, number, write_page, write_tables

_LEADERS, _MOST_ROWS = 10, 5000


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchReport:
    """All that the page shows. Everything but the search itself is from held-out trials."""

    planner: Planner
    found: Finding
    comparison: BaselineComparison
    winner: Result
    curves: Mapping[str, Result]  # At equal total steps, by the names in `comparison`.
    # The winner with a stage left out, or with two swapped.
    variations: Mapping[str, CurriculumScore]
    everywhere: np.ndarray | None  # [stages, tasks, trials]
    seconds: float
    command: str


def write_search_page(folder: Path, report: SearchReport) -> None:
    found, comparison = report.found, report.comparison
    bounds = report.planner.experiment.return_bounds[report.planner.experiment.finals[0]]
    figures = {"curves": _curve_figure(report.curves, bounds)} if report.curves else {}
    tables = {
        "stages": stage_grid(report.winner, report.planner),
        "variations": standings_grid(
            "Each stage left out, and neighbours swapped", report.variations
        ),
        "forgotten": _forgetting_grid(report),
        "leaders": _tried_grid("The runners-up", found, found.tried[:_LEADERS]),
    }
    write_tables(folder, [comparison.grid(), found.grid(), *tables.values()], comparison.data)
    write_page(
        folder,
        "search.html",
        found=found,
        comparison=report.comparison,
        baselines={
            name: text for name, text in BASELINES.items() if name in report.comparison.others
        },
        tasks=task_pictures(report.planner.experiment),
        seconds=f"{report.seconds:,.0f}",
        tried=_tried_grid(f"Best first, up to {_MOST_ROWS:,}", found, found.tried[:_MOST_ROWS]),
        command=report.command,
        experiment=settings_of(report.planner.experiment),
        environment=environment(),
        **write_figures(folder, figures | {"progress": _progress_figure(found)}),
        **tables,
    )


@styled
def _curve_figure(curves: Mapping[str, Result], bounds: Interval) -> Figure:
    figure, (axes,) = panels(1, 1, (6, 3.6))
    for index, (name, result) in enumerate(curves.items()):
        assert result.actions is not None and result.evaluations is not None
        steps = result.actions[0].cumsum()
        mean = result.evaluations.mean(axis=0)
        style = line_style(index)
        band = confidence_band(result.evaluations, bounds)
        axes.plot(steps, mean, label=name, linewidth=2.2 if name == CHOSEN else 1.4, **style)
        axes.fill_between(steps, *band, color=style["color"], alpha=0.15, lw=0)
    stages = curves[CHOSEN].stages[: len(curves[CHOSEN].curriculum)]
    for stage, end in zip(stages, np.cumsum([s.steps.mean() for s in stages]), strict=True):
        axes.axvline(end, color="#555555", linestyle=":", linewidth=1)
        place: dict[str, Any] = {
            "transform": axes.get_xaxis_transform(),
            "ha": "right",
            "va": "top",
        }
        axes.text(end, 0.98, stage.name[:24], rotation=90, color="#333333", **place)
    axes.set(xlabel="Total learning steps", ylabel="Return in the final task")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside lower center", ncols=5, columnspacing=1)
    return figure


@styled
def _progress_figure(found: Finding) -> Figure:
    figure, (axes,) = panels(1, 1, (6, 2.4))
    _, steps, best = np.array(found.history, float).T
    axes.step(steps, np.where(np.isfinite(best), best, np.nan), where="post", **line_style(0))
    axes.set(xlabel="Learning steps spent", ylabel=found.metric)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def _forgetting_grid(report: SearchReport) -> TextTable | None:
    if report.everywhere is None:
        return None
    means = report.everywhere.mean(axis=2)
    trials = report.everywhere.shape[2]
    rows = [
        [stage.name, *map(number, scores)]
        for stage, scores in zip(report.winner.stages, means, strict=False)
    ]
    title = f"The agent's return on every task after each stage, in {trials} held-out trials"
    return TextTable(title, ["After", *report.planner.experiment.by_name], rows)


def _tried_grid(title: str, found: Finding, tried: Sequence[Tried]) -> TextTable:
    notes = dict.fromkeys(found.runners_up, "within the winner's noise") | {
        found.curriculum: "winner"
    }
    rows = [
        [describe(c), number(value), str(trials), notes.get(c, "")] for c, value, trials in tried
    ]
    return TextTable(title, ["Curriculum", found.metric, "Trials", ""], rows)
