"""The figures of `jaxcur train`. It needs no JAX, so that spare processes can draw them."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxcur.plotting import line_style, log_counts, panels, styled, write_figures
from jaxcur.teachers.history import History
from jaxcur.teachers.history_figures import history_figures
from jaxcur.teachers.names import EXPLORING
from jaxcur.training.record import RunRecord

Records = Mapping[str, Sequence[RunRecord]]
_STEPS = "Steps of learning and exploration"


def write_figure(
    name: str, folder: Path, history: History, teachers: Records, threshold: float
) -> dict[str, str]:
    """Saves one of `FIGURES`, and returns its URL by its name, unless it has nothing to show."""
    figures = history_figures(history, name)
    if name == "curves":
        figures[name] = evaluation_figure(teachers, threshold)
    first = next(iter(teachers.values()))[0]
    if name == "agents" and len(first.agents) > 1:
        figures[name] = agents_figure(first, threshold)
    has_costs = any(record.exploration.costs for records in teachers.values() for record in records)
    if name == "solution_cost" and has_costs:
        figures[name] = solution_cost_figure(teachers)
    return write_figures(folder, figures)


def warm_up() -> None:
    """Draws a blank figure, so that this process has loaded the fonts and the backends."""
    with tempfile.TemporaryDirectory() as folder:
        write_figures(Path(folder), {"blank": panels(1, 1, (1, 1))[0]})


@styled
def evaluation_figure(teachers: Records, threshold: float) -> Figure:
    """Draws each run's learning curve. Runs end at different steps, so there is no mean."""
    figure, (axes,) = panels(1, 1, (7, 3.2))
    for index, (name, records) in enumerate(teachers.items()):
        style = line_style(index)
        style["alpha"] = 0.6 if len(records) > 1 else 1
        for trial, record in enumerate(records):
            axes.plot(*record.curve, label=None if trial else name, linewidth=1.3, **style)
            for steps, mean, *_ in record.confirmations:
                if steps == record.solved_at:
                    axes.plot(steps, mean, "o", color=style["color"], markersize=5)
    _label_returns(figure, threshold)
    return figure


@styled
def agents_figure(record: RunRecord, threshold: float) -> Figure:
    """Shows each agent of one race, against the steps of all agents together."""
    figure, (axes,) = panels(1, 1, (7, 3.2))
    for index, name in enumerate(record.agents):
        points = sorted(record.evaluations_of(name), key=lambda point: point.steps)
        if name != EXPLORING and record.evaluations[0] not in points:
            points = [record.evaluations[0], *points]  # One evaluation serves all untrained agents.
        steps = [point.steps for point in points]
        returns = [point.mean_return for point in points]
        axes.plot(steps, returns, label=name, marker=".", linewidth=1.3, **line_style(index))
    _label_returns(figure, threshold)
    return figure


def _label_returns(figure: Figure, threshold: float) -> None:
    """Adds the threshold, the labels and the legend to a figure of returns."""
    (axes,) = figure.axes
    if np.isfinite(threshold):
        axes.axhline(threshold, color="#555555", linestyle=":", linewidth=1, label="threshold")
    axes.set(xlabel=_STEPS, ylabel="Return in the final task")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside lower center", ncols=6, columnspacing=1)


@styled
def solution_cost_figure(teachers: Records) -> Figure:
    """Draws how many steps of exploration one solution took, over the course of each run."""
    figure, (axes,) = panels(1, 1, (7, 2.8))
    for index, (name, records) in enumerate(teachers.items()):
        for trial, costs in enumerate(filter(None, (r.exploration.costs for r in records))):
            axes.plot(
                *np.transpose(costs), marker=".", label=None if trial else name, **line_style(index)
            )
    axes.set(xlabel=_STEPS, ylabel="Steps for one solution", xlim=(0, None))
    log_counts(axes)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside lower center", ncols=6, columnspacing=1)
    return figure
