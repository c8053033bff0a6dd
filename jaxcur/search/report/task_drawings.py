"""Drawings of tasks and of paths on their maps. A task that cannot be drawn is described."""

import dataclasses
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from jaxcur import plotting as style
from jaxcur.arguments import named_parameters
from jaxcur.envs.built_in import BuiltInDomain, uses_mujoco
from jaxcur.envs.capabilities import Levelled
from jaxcur.envs.maps import GridMap
from jaxcur.envs.protocol import Domain
from jaxcur.envs.stepping import SteppedDomain, drawing_of
from jaxcur.envs.task import Task
from jaxcur.errors import warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.plotting import panels, styled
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

_MOST_ITEMS = 4
_LONGEST_ITEM = 32
_WIDTH = 38


class GreedyPath(NamedTuple):
    positions: np.ndarray  # [steps + 1, 2]
    total_reward: float


def _draw(axes: Axes, task: Task) -> np.ndarray | None:
    """Draws a task's picture, or else its map, or else describes it. Returns a map that it drew."""
    if (picture := _picture(task)) is not None:
        axes.imshow(picture)
        return None
    if isinstance(task.domain, GridMap):
        _draw_map(axes, task.domain.grid)
        return task.domain.grid
    box = {"boxstyle": "round,pad=0.6", "facecolor": _FREE[1], "edgecolor": "#BDBDBD"}
    summary = task_summary(task)
    axes.text(0.5, 0.92, summary, ha="center", va="top", ma="left", fontsize=8, bbox=box)
    return None


def _picture(task: Task) -> np.ndarray | None:
    """Returns an RGB image of the task as an episode starts, if its domain can draw one."""
    if isinstance(task.domain, Levelled):
        return task.domain.level_picture()
    # MuJoCo needs a graphics library to draw.
    if not drawing_of(task.domain) or uses_mujoco(task.domain):
        return None
    env = SteppedDomain(task, seeds_are_keys=True)
    env.reset(seed=0)
    try:
        return env.render()
    except Exception as error:  # A fault in drawing should not cost the results of training.
        warn(f"task {task.name!r} is not drawn: {error}")
        return None


def _set_title(axes: Axes, title: str) -> None:
    axes.set_title(textwrap.fill(title, 34, replace_whitespace=False))
    axes.set_axis_off()


def _draw_map(axes: Axes, grid: np.ndarray) -> None:
    small = max(grid.shape) <= _LETTERED_SIDE
    colours = np.array([[to_rgb(_CELLS.get(cell, _FREE)[1]) for cell in row] for row in grid.T])
    edges = (np.arange(side + 1) - 0.5 for side in grid.shape)
    axes.pcolormesh(
        *edges, colours, edgecolors="white", linewidth=0.6 * small, rasterized=not small
    )
    axes.set_aspect("equal")
    for x, y in np.argwhere(~np.isin(grid, [".", "#"]) & small):
        axes.text(x, y, grid[x, y], ha="center", va="center_baseline", weight="bold", zorder=3)


def _add_legend(figure: Figure, grids: Sequence[np.ndarray]) -> None:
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
    grids = []
    for panel, (title, task) in zip(axes, tasks, strict=True):
        _set_title(panel, title)
        if (grid := _draw(panel, task)) is not None:
            grids.append(grid)
    _add_legend(figure, grids)
    return figure


@styled
def path_figure(task: Task, paths: Mapping[str, GreedyPath]) -> Figure:
    figure, axes = panels(len(paths), 2, (3.8, 3.6))
    grid = task.domain.grid
    for panel, (title, path) in zip(axes, paths.items(), strict=True):
        _set_title(panel, f"{title}: return {number(path.total_reward)}")
        _draw_map(panel, grid)
        panel.plot(*path.positions.T, color="#0072B2", linewidth=2.5, alpha=0.8)
        panel.plot(*path.positions[-1], "o", color="#0072B2", markersize=17, fillstyle="none")
    _add_legend(figure, [grid])
    return figure


def task_pictures(experiment: Experiment) -> str:
    tasks = experiment.tasks
    if experiment.has_variants:  # They may be hundreds.
        tasks = [tasks[i] for i in dict.fromkeys(np.linspace(0, len(tasks) - 1, 12, dtype=int))]
    titled = [(f"{task.name} ({task.length:,} {task.unit})", task) for task in tasks]
    return style.data_url(map_figure(titled, columns=4))


def task_summary(task: Task) -> str:
    """Returns a few short lines: the domain's class and settings, its actions and its variables."""
    domain = task.domain
    name = getattr(domain, "__name__", None) or type(domain).__name__
    lines = [_plain(domain) or str(name)]
    settings = {key: _plain(value) for key, value in _settings(domain).items()}
    if shown := [f"{key}={text}" for key, text in settings.items() if text]:
        lines.append(_some(shown))
    if isinstance(domain, Domain):
        lines.append(f"Actions: {_some(list(map(str, domain.actions)))}")
        lines.append(f"Observes: {_some([variable.name for variable in domain.variables])}")
        lines.append(f"Up to {task.max_steps:,} steps an episode")
    return "\n".join(textwrap.fill(line, _WIDTH, max_lines=3, placeholder=" …") for line in lines)


def _settings(domain: Any) -> Mapping[str, Any]:
    """Returns the arguments from which a domain was made, as far as it has kept them."""
    if isinstance(domain, Mapping):
        return domain
    try:
        if isinstance(domain, BuiltInDomain):
            return domain.own_keys()
        if dataclasses.is_dataclass(domain):
            names = [field.name for field in dataclasses.fields(domain)]
        else:
            names = list(named_parameters(type(domain)))
        return {name: getattr(domain, name, None) for name in names}
    except Exception:  # A learner of the user's own may take any object as its domain.
        return {}


def _plain(value: Any) -> str:
    """Returns a number or a text as it reads, and "" for any other object."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        is_number = value.shape == () and jax.dtypes.issubdtype(value.dtype, np.number)
        value = value.item() if is_number else None
    if isinstance(value, float):
        return f"{value:g}"
    return str(value) if isinstance(value, int | str) else ""


def _some(items: Sequence[str]) -> str:
    short = [x if len(x) <= _LONGEST_ITEM else x[: _LONGEST_ITEM - 1] + "…" for x in items]
    more = len(items) - _MOST_ITEMS
    return ", ".join(short[:_MOST_ITEMS]) + (f" and {more:,} more" if more > 0 else "")
