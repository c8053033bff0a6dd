"""Trains every MiniGrid id from its name alone, and writes results/ladder.

It takes hours, and goes on from the rows of trials.csv. Name some levels to run only those.
`--most_trials=1` runs only the first trial of each.
`--teachers=convolution` trains them under auto with examples/minigrid_convolution.py.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import gymnasium
import minigrid  # noqa: F401
from absl import app, flags, logging
from pages import PAGE_ONLY, paragraph
from trial_rows import Row, TrialRows

import jaxcur
from jaxcur.text import TextTable, listed, markdown, number

FOLDER = Path(__file__).parent.parent / "results" / "ladder"
# A level's trials have the seeds 0, 1 and so on, and end once most have failed.
TRIALS = {"auto": 3, "explore": 1, "none": 1}
CONVOLUTION = "convolution"
_ITS_SETTINGS = {
    "agent.network": "minigrid_convolution:Network",
    "agent.flatten": False,
    "total_steps": 20_000_000,
}
_ROWS = TrialRows(
    FOLDER / "trials.csv",
    ["level", "tasks", "threshold", "teacher", "trial", "solved_at", "final_return"],
)
_PUBLISHED = {
    "KeyCorridorS3R3-v0": "RAPID: 0.9 at 4 million steps",
    "KeyCorridorS4R3-v0": "RAPID: 0.35 at 20 million steps",
    "ObstructedMaze-1Dlhb-v0": "PLR: 0.85 at 50 million steps, mixed with two easier levels",
    "ObstructedMaze-2Dlh-v0": "RL Baselines3 Zoo's PPO: 0 at 10 million steps",
}
_INTRO = """# MiniGrid's levels, from their names alone

How much of MiniGrid does jaxcur solve with no settings at all? This page, the *ladder*, trains the
built-in PPO on every MiniGrid level that jaxcur compiles. `python scripts/make_ladder.py` writes
the page, and [`trials.csv`](trials.csv) has every trial.

A trial is `jaxcur train ID --teacher=TEACHER --seed=N`. It ends when the level is
[solved](../../docs/training/teachers.md#when-a-run-is-solved), which means that the mean return on
held-out layouts passes a test against a threshold, or else after ten million steps.

| Teacher | What it does | Trials |
|---|---|---|
| [`auto`](../../docs/training/auto.md) | The default. It shares the steps among plain training, \
training on easier variants of the level, and exploration. | Up to three |
| [`explore`](../../docs/training/exploring.md) | It searches for winning episodes from saved \
states of the simulator, and imitates them. It uses no variants. | One |
| `none` | Plain training on the level. | One |

[A rule for each class of level](../../docs/training/teachers.md#minigrid-ids) chooses the variants,
the colours and the threshold.

## The levels

A cell gives the millions of steps until solved, with the steps of all agents and of exploration. A
number in brackets is the final return of a trial that was not solved. "Tasks" counts the level and
its easier variants.
"""
_LIMITS = """## Limits

- `explore` and `none` have one trial for each level, so their cells show only large differences.
- Where the first two trials of `auto` both failed, the third was not run.
- KeyCorridorS6R3 takes most of the budget, so whether it counts depends on the seeds. In two of its
  three trials here, the return ended above the threshold, but too near it to pass the test. With
  the seeds 200 to 209, on one core, `auto` solved it in nine of ten trials.
- `auto`'s rule for [trusting imitation](../../docs/training/auto.md#when-imitation-is-trusted) was
  chosen on KeyCorridorS6R3, with the seeds 100 to 107.
- **The published figures are not like for like.** `auto` and `explore` go back to saved states, and
  `auto` also trains on easier variants. The published methods do neither, except where the cell
  says so. The figures are read from the papers' plots and from RL Baselines3 Zoo's table.
- Playground gives no reward, so nothing can solve it.
- In ObstructedMaze's `v0` a ball can cover a key, so some layouts cannot be won.
"""
_MAZES = """## The large mazes

In the large mazes, exploration finds winning episodes cheaply, and the limit is what the network
learns from them. `--teachers=convolution` runs `auto` with
[a convolutional network](../../examples/minigrid_convolution.py), for twice the steps. It is not
the default network, since it solves no more levels and a step takes nearly four times as long.

The convolution has one trial for each level, and seeds alone differ by 0.1 or more. Its trials also
trained a single agent that was both taught and explored, without `auto`'s race among agents.
"""


def levels() -> list[str]:
    """Those that the compiled domain accepts."""
    accepted = []
    for name in (name for name in gymnasium.registry if name.startswith("MiniGrid-")):
        try:
            jaxcur.MiniGrid.create(name)
        except jaxcur.InputError:
            continue
        accepted.append(name.removeprefix("MiniGrid-"))
    return accepted


def train(level: str, teacher: str) -> None:
    overrides, method = (_ITS_SETTINGS, "auto") if teacher == CONVOLUTION else ({}, teacher)
    experiment, trials = jaxcur.load_experiment(level, overrides=overrides), TRIALS.get(teacher, 1)
    for trial in range(min(trials, flags.FLAGS.most_trials)):
        rows = _ROWS.where(level=level, teacher=teacher)
        if trial < len(rows) or 2 * sum(not row["solved_at"] for row in rows) > trials:
            continue
        found = jaxcur.train(experiment, method, seed=trial)
        about = level, len(experiment.family.tasks), found.goals.threshold, teacher, trial
        outcome = found.first.solved_at, round(found.first.final_return, 4)
        _ROWS.add([[*about, *outcome]], Path(tempfile.gettempdir()))
        print(found.verdict, flush=True)


def _cell(rows: list[Row]) -> str:
    cells = (
        f"{int(row['solved_at']) / 1e6:.2f}"
        if row["solved_at"]
        else f"({float(row['final_return']):.2f})"
        for row in rows
    )
    return ", ".join(cells) or "not run"


def _convolution() -> TextTable:
    names = dict.fromkeys(row["level"] for row in _ROWS.where(teacher=CONVOLUTION))
    rows = [
        [name, *(_cell(_ROWS.where(level=name, teacher=each)) for each in ("auto", CONVOLUTION))]
        for name in names
    ]
    header = ["Level", "Built in, 10 million steps", "Convolution, 20 million"]
    return TextTable("The built-in network and a 1×1 convolution", header, rows)


def write(names: list[str]) -> None:
    table, missing = [], []
    solved: dict[str, list[str]] = {teacher: [] for teacher in TRIALS}
    for name in names:
        runs = {teacher: _ROWS.where(level=name, teacher=teacher) for teacher in TRIALS}
        if not runs["auto"]:
            missing.append(name)
        if not (any_rows := _ROWS.where(level=name)):
            continue
        first = (runs["auto"] or any_rows)[0]
        about = name, first["tasks"], number(float(first["threshold"]))
        table.append([*about, *map(_cell, runs.values()), _PUBLISHED.get(name, "")])
        for teacher, rows in runs.items():
            if 2 * sum(bool(row["solved_at"]) for row in rows) > TRIALS[teacher]:
                solved[teacher].append(name)
    title = (
        f"Of {len(table)} levels, auto solves {len(solved['auto'])} in two trials or more, explore "
        f"{len(solved['explore'])} and none {len(solved['none'])}"
    )
    header = ["Level", "Tasks", "Threshold", *TRIALS, "Published return"]
    unsolved = [row[0] for row in table if row[0] not in [*solved["auto"], *missing]]
    parts = [_INTRO, markdown(TextTable(title, header, table))]
    if unsolved:
        parts.append(paragraph(f"Under `auto`, these do not count as solved: {listed(unsolved)}."))
    if missing:
        parts.append(paragraph(f"`auto` has not been run on {listed(missing)}."))
    text = "\n".join([*parts, _LIMITS, _MAZES, markdown(_convolution())])
    (FOLDER / "README.md").write_text(text, encoding="utf-8")


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore", jaxcur.ResultWarning)
    sys.path.append(str(FOLDER.parents[1] / "examples"))
    names = levels()
    if not PAGE_ONLY.value:
        for name in argv[1:] or names:
            for teacher in flags.FLAGS.teachers:
                train(name, teacher)
    write(names)


if __name__ == "__main__":
    flags.DEFINE_integer("most_trials", max(TRIALS.values()), "The most trials for one cell.")
    flags.DEFINE_list("teachers", list(TRIALS), "The columns to run.")
    app.run(main)
