"""The figures of training under a teacher, in our loop or the user's. It needs no JAX."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxcur import limits
from jaxcur.plotting import line_style, panels, styled
from jaxcur.tasks.values import label
from jaxcur.teachers.history import History

_LONGEST_LABEL = 60


class _Rows(NamedTuple):
    """Some rows of a `History`."""

    title: str
    rows: slice | np.ndarray
    labels: Sequence[str]


def history_figures(history: History, only: str = "") -> dict[str, Figure]:
    """Returns the figures that have something to show by name, or just the one named `only`."""
    drawers = {
        "final_score": final_score_figure,
        "axis_shares": axis_share_figure,
        "axis_scores": axis_score_figure,
        "task_shares": task_share_figure,
    }
    names = (name for name in drawers if history.episodes and only in (name, ""))
    return {name: figure for name in names if (figure := drawers[name](history))}


@styled
def final_score_figure(history: History) -> Figure:
    """Plots the mean score over time, in the target and in the easiest task."""
    figure, (axes,) = panels(1, 1, (7, 2.6))
    edges = _edges(history)
    (episodes, scores, _) = _sums(history)
    target = "final task" if history.family.target.is_one_task else "target"
    named = {target: history.final_row, "easiest task": history.easiest_row}
    for index, (name, row) in enumerate(named.items()):
        tried = episodes[:, row] > 0
        means = scores[tried, row] / episodes[tried, row]
        axes.plot(edges[1:][tried], means, marker=".", label=name, **line_style(index))
    axes.set(xlabel=_unit(history), ylabel="Score in training", xlim=(0, None), ylim=(-0.03, 1.03))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def axis_share_figure(history: History) -> Figure:
    """Shows over time what share of the steps each value of each axis has had."""
    return _heat_maps(history, _axes(history), _shares(history), "Share of training", "Blues")


def axis_score_figure(history: History) -> Figure:
    """Shows over time the mean score at each value of each axis."""
    episodes, scores, _ = _sums(history)
    with np.errstate(invalid="ignore"):
        return _heat_maps(history, _axes(history), scores / episodes, "Mean score", "viridis")


def task_share_figure(history: History) -> Figure | None:
    """Shows over time each task's share of the steps, in a small family with several axes."""
    family = history.family
    if not history.tasks or len(family.shape) == 1:
        return None
    order = sorted(np.flatnonzero(family.exists), key=lambda index: sum(family.grid[index]))
    labels = [", ".join(map(label, task.values())) for task in family.tasks(family.grid[order])]
    rows = history.task_rows.start + np.array(order)
    shares = _shares(history)
    top = np.nanmax(shares[:, rows])
    group = _Rows(", ".join(dict.fromkeys(family.keys)), rows, labels)
    return _heat_maps(history, [group], shares, "Share of training", "Blues", top)


def _axes(history: History) -> list[_Rows]:
    """Returns the rows of the axes with the most episodes. A nested family may have hundreds."""
    names = list(history.family.axes)
    episodes = history.sums[0].sum(axis=0)
    counts = np.add.reduceat(episodes[: history.easiest_row], history.firsts)
    shown = sorted(np.argsort(-counts, kind="stable")[: limits.FAMILY_AXES])
    return [_Rows(names[i], history.axis_rows(i), history.axis_labels(i)) for i in shown]


def _edges(history: History) -> np.ndarray:
    """Returns the [periods + 1] steps at which the used periods start and end."""
    return np.append(np.arange(0, max(history.steps, 1), history.period), max(history.steps, 1))


def _sums(history: History) -> np.ndarray:
    return history.sums[:, : len(_edges(history)) - 1]


def _shares(history: History) -> np.ndarray:
    """Returns each row's [periods, rows] share of a period's steps."""
    steps = _sums(history)[2]
    with np.errstate(invalid="ignore"):
        return steps / steps[:, history.axis_rows(0)].sum(axis=1, keepdims=True)


def _unit(history: History) -> str:
    return "Episodes" if history.steps == history.episodes else "Learning steps"


@styled
def _heat_maps(
    history: History,
    groups: Sequence[_Rows],
    values: np.ndarray,
    meaning: str,
    colours: str,
    top: float = 1,
) -> Figure:
    """Takes [periods, rows] values. The easiest row of each group is at the bottom."""
    heights = [0.17 * len(group.labels) + 0.3 for group in groups]
    figure = Figure((8, max(2, sum(heights) + 0.6)), layout="constrained")
    stack = figure.subplots(len(groups), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (title, rows, labels) in zip(stack, groups, strict=True):
        ticks = np.arange(len(labels) + 1)
        mesh = axes.pcolormesh(
            _edges(history), ticks, values[:, rows].T, cmap=colours, vmin=0, vmax=top
        )
        axes.set_yticks(ticks[:-1] + 0.5, [text[:_LONGEST_LABEL] for text in labels])
        axes.set_title(title[:_LONGEST_LABEL], loc="left", fontsize=9, pad=2)
    stack[-1].set_xlabel(_unit(history))
    stack[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.colorbar(mesh, ax=stack, label=meaning, aspect=8 * figure.get_figheight())
    return figure
