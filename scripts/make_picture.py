"""Draws results/curriculum.png, the README's picture of a curriculum at work.

It trains BlockedUnlockPickup once with the default teacher and once with none, both on seed 0.
That takes under a minute on two cores, and needs the extra `minigrid`. The default teacher also
explores, and trains a plain agent beside the taught one. The picture's steps count all of that.
"""

import collections
import contextlib
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from absl import app, logging
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import EngFormatter, PercentFormatter
from PIL import Image

import jaxcur

PICTURE = Path(__file__).parent.parent / "results" / "curriculum.png"
LEVEL = "BlockedUnlockPickup"
BUDGET = 500_000

# The variants are shown in these groups, from the easiest to the final task.
GROUPS = ("Easiest", "Easy", "Harder", "Final task")
_COLOURS = ("#FBE3A1", "#A5D6B7", "#56B4E9", "#08519C")
_NO_TEACHER = "#D55E00"
_STYLE: Any = {
    "font.size": 11.5,
    "axes.titlesize": 12.5,
    "axes.titlepad": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.w_pad": 0.08,
    "figure.constrained_layout.h_pad": 0.05,
}
# How a caption words each part of a variant's name. The final task's own values need no words.
_WORDS = {
    "room_size=4": "tiny rooms",
    "room_size=5": "small rooms",
    "env=MiniGrid-UnlockPickup-v0": "no ball",
    "doors=open": "door open",
    "doors=unlocked": "door unlocked",
    "key_in_hand=true": "key in hand",
}

LogLine = Mapping[str, Any]
Curve = tuple[np.ndarray, np.ndarray]


def lessons_of(winner: str, log: Sequence[LogLine]) -> list[LogLine]:
    """Returns the log's training lines for the agent that the default teacher chose.

    The exploring agent is a copy of the taught agent, so its lessons begin with the taught agent's.
    """
    lines = [line for line in log if line["teacher"] == "auto" and line.get("tasks")]
    own = [line for line in lines if line["agent"] == winner]
    start = own[0]["steps"]
    return [line for line in lines if line["agent"] == "taught" and line["steps"] < start] + own


def group_of_each(tasks: Sequence[jaxcur.Task]) -> dict[str, int]:
    """Groups the variants by how many notches, over all axes, they lie below the final task."""
    notches = {task.name: sum(task.place) for task in tasks[:-1]}
    top = max(notches.values()) + 1
    last = len(GROUPS) - 1
    groups = {name: last - math.ceil(last * (top - own) / top) for name, own in notches.items()}
    return groups | {tasks[-1].name: last}


def caption(task: jaxcur.Task) -> str:
    """Says in two lines what makes a variant easier, or what the final task asks."""
    words = [word for part, word in _WORDS.items() if part in task.name.split()]
    if not words:
        return "move the ball, fetch the key,\nunlock the door, take the box"
    return ",\n".join(filter(None, [", ".join(words[:2]), ", ".join(words[2:])]))


def draw_levels(row: SubFigure, examples: Sequence[jaxcur.Task]) -> None:
    """Draws one level of each group, under a label in the group's colour."""
    for group, (axes, task) in enumerate(zip(row.subplots(1, len(GROUPS)), examples, strict=True)):
        with contextlib.closing(task.domain.make_drawn_env()) as env:
            env.reset(seed=0)
            frame = env.unwrapped.get_frame(highlight=False, tile_size=40)
        height, width = frame.shape[:2]
        # All levels have the same scale, so that smaller rooms look smaller.
        axes.imshow(frame, extent=(-width / 2, width / 2, -height / 2, height / 2))
        axes.set(xlim=(-220, 220), ylim=(-120, 120), xticks=[], yticks=[], frame_on=False)
        axes.set_xlabel(caption(task), fontsize=10.5)
        axes.set_title(
            GROUPS[group],
            color="white" if task is examples[-1] else "black",
            weight="bold",
            bbox={"facecolor": _COLOURS[group], "linewidth": 0, "boxstyle": "round,pad=0.25"},
        )


def draw_shares(axes: Axes, lessons: Sequence[LogLine], groups: Mapping[str, int]) -> None:
    """Draws each group's share of the training episodes over time."""
    episodes = np.zeros((len(GROUPS), len(lessons)))
    for column, line in enumerate(lessons):
        for name, count in line["tasks"].items():
            episodes[groups[name], column] += count
    shares = episodes / episodes.sum(axis=0)
    steps = np.array([line["steps"] for line in lessons])
    axes.stackplot(steps, shares[::-1], colors=_COLOURS[::-1])
    axes.text(0.04, 0.45, GROUPS[0], transform=axes.transAxes, weight="bold")
    axes.text(0.7, 0.2, GROUPS[-1], transform=axes.transAxes, weight="bold", color="white")
    axes.set_title("The teacher moves from easy to hard", weight="bold")
    axes.set(ylabel="Share of episodes", ylim=(0, 1), yticks=[0, 0.5, 1])
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def draw_curves(axes: Axes, with_teacher: Curve, without_teacher: Curve) -> None:
    """Draws the final task's evaluations in both runs."""
    axes.plot(*with_teacher, color=_COLOURS[-1], linewidth=3)
    axes.plot(*without_teacher, color=_NO_TEACHER, linewidth=3)
    label: dict[str, Any] = {"transform": axes.transAxes, "weight": "bold", "ha": "right"}
    axes.text(1, 0.55, "PPO with jaxcur", color=_COLOURS[-1], **label)
    axes.text(1, 0.1, "PPO alone", color=_NO_TEACHER, **label)
    axes.set_title("The agent learns the final task", weight="bold")
    axes.set(ylabel="Return in the final task", ylim=(-0.04, 1), yticks=[0, 0.5, 1])


def draw(lessons: Sequence[LogLine], with_teacher: Curve, without_teacher: Curve) -> Figure:
    """Draws the whole picture. Each group's example is the variant with the most episodes."""
    tasks = jaxcur.load_experiment(LEVEL).family.tasks
    groups = group_of_each(tasks)
    episodes: collections.Counter[str] = collections.Counter()
    for line in lessons:
        episodes.update(line["tasks"])
    most_played_last = sorted(tasks, key=lambda task: episodes[task.name])
    examples = {groups[task.name]: task for task in most_played_last}

    figure = Figure((10, 4.9), layout="constrained")
    top, bottom = figure.subfigures(2, 1, height_ratios=(1, 1.25), hspace=0.05)
    draw_levels(top, [examples[group] for group in range(len(GROUPS))])
    left, right = bottom.subplots(1, 2, gridspec_kw={"wspace": 0.06})
    draw_shares(left, lessons, groups)
    draw_curves(right, with_teacher, without_teacher)
    for axes in (left, right):
        axes.set(xlabel="Environment steps", xlim=(0, BUDGET))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def write_picture(lessons: Sequence[LogLine], with_teacher: Curve, without_teacher: Curve) -> None:
    """Saves the picture with a palette, which keeps the file small."""
    file = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        draw(lessons, with_teacher, without_teacher).savefig(file, format="png", dpi=180)
    image = Image.open(file).convert("RGB")
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(PICTURE, optimize=True)


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    log: list[LogLine] = []
    training = jaxcur.train(
        LEVEL, ["auto", "none"], seed=0, total_steps=BUDGET, keep_going=True, on_log=log.append
    )
    print(training)
    (taught,), (alone,) = training.teachers.values()
    write_picture(lessons_of(taught.winner, log), taught.curve, alone.curve)


if __name__ == "__main__":
    app.run(main)
