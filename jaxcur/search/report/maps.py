"""Drawings of tasks' maps, and of paths on them."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from jaxcur import plotting as style
from jaxcur.envs.task import Task
from jaxcur.plotting import panels, styled
from jaxcur.search.experiment import SearchExperiment
from jaxcur.text import number

_CELLS = {
    "#": ("solid", "#5A5A5A"),
    "A": ("start", "#56B4E9"),
    "<": ("start", "#56B4E9"),
    ">": ("start", "#56B4E9"),
    "T": ("goal", "#009E73"),
    "E": ("goal", "#009E73"),
    "F": ("fire", "#E69F00"),
    "P": ("pit", "#CC79A7"),
    "B": ("block", "#F0E442"),
}
_FREE = "free", "#F4F4F4"
_LETTERED_SIDE = 30  # Larger maps have no room for letters and grid lines.


class GreedyPath(NamedTuple):
    positions: np.ndarray  # [steps + 1, 2]
    total_reward: float


def _draw(axes: Axes, task: Task, title: str) -> None:
    axes.set_title(textwrap.fill(title, 34, replace_whitespace=False))
    axes.set_axis_off()
    if task.traits.picture:
        axes.imshow(task.traits.picture())
        return
    grid = task.traits.grid
    if grid is None:
        summary = textwrap.shorten(repr(task.domain), 160)
        axes.text(0.5, 0.5, textwrap.fill(summary, 30), ha="center", va="center", fontsize=8)
        return
    small = max(grid.shape) <= _LETTERED_SIDE
    colours = np.array([[to_rgb(_CELLS.get(cell, _FREE)[1]) for cell in row] for row in grid.T])
    edges = (np.arange(side + 1) - 0.5 for side in grid.shape)
    axes.pcolormesh(
        *edges, colours, edgecolors="white", linewidth=0.6 * small, rasterized=not small
    )
    axes.set_aspect("equal")
    for x, y in np.argwhere(~np.isin(grid, [".", "#"]) & small):
        axes.text(x, y, grid[x, y], ha="center", va="center_baseline", weight="bold", zorder=3)


def _add_legend(figure: Figure, tasks: Sequence[Task]) -> None:
    grids = [task.traits.grid for task in tasks if task.traits.grid is not None]
    present = {cell for grid in grids for cell in np.unique(grid)}
    entries = dict(entry for cell, entry in _CELLS.items() if cell in present)
    if entries:
        handles = [Patch(color=colour, label=label) for label, colour in entries.items()]
        figure.legend(
            handles=handles,
            loc="outside lower center",
            ncols=len(handles),
            handlelength=1,
            columnspacing=1,
        )


@styled
def map_figure(tasks: Sequence[tuple[str, Task]], columns: int) -> Figure:
    """Draws each task under its title."""
    figure, axes = panels(len(tasks), columns, (2.6, 2.3))
    for panel, (title, task) in zip(axes, tasks, strict=True):
        _draw(panel, task, title)
    _add_legend(figure, [task for _, task in tasks])
    return figure


@styled
def path_figure(task: Task, paths: Mapping[str, GreedyPath]) -> Figure:
    figure, axes = panels(len(paths), 2, (3.8, 3.6))
    for panel, (title, path) in zip(axes, paths.items(), strict=True):
        _draw(panel, task, f"{title}: return {number(path.total_reward)}")
        panel.plot(*path.positions.T, color="#0072B2", linewidth=2.5, alpha=0.8)
        panel.plot(*path.positions[-1], "o", color="#0072B2", markersize=17, fillstyle="none")
    _add_legend(figure, [task])
    return figure


def task_pictures(experiment: SearchExperiment) -> str:
    tasks = experiment.tasks
    if experiment.has_variants:  # They may be hundreds.
        tasks = [tasks[i] for i in dict.fromkeys(np.linspace(0, len(tasks) - 1, 12, dtype=int))]
    titled = [(f"{task.name} ({task.length:,} {task.unit})", task) for task in tasks]
    return style.data_url(map_figure(titled, columns=4))
