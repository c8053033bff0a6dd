"""Trains every MiniGrid id from its name alone, and writes results/ladder.

It takes hours, and goes on from the rows of trials.csv. Name some levels to run only those.
`--teachers=convolution` trains them under auto with examples/minigrid_convolution.py.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import gymnasium
import minigrid  # noqa: F401
from absl import app, flags, logging
from trial_rows import Row, TrialRows

import jaxcur
from jaxcur.text import TextTable, markdown, number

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
_NO_SAVED_STATES = "; it does not go back to saved states, and we do"
_PUBLISHED = {
    "KeyCorridorS3R3-v0": "RAPID: 0.9 at 4",
    "KeyCorridorS4R3-v0": "RAPID: 0.35 at 20",
    "ObstructedMaze-1Dlhb-v0": "PLR: 0.85 at 50, mixed with two easier levels",
    "ObstructedMaze-2Dlh-v0": "RL Baselines3 Zoo's PPO: 0 at 10",
}
_INTRO = """# MiniGrid's levels, from their names alone

Written by `scripts/make_ladder.py`. Each trial is `jaxcur train ID --teacher=TEACHER --seed=N`,
until [solved](../../docs/training/teachers.md#when-a-run-is-solved) or for ten million steps.
`auto` has three, or two if both fail. A cell gives the millions of steps, with all exploration, or
in brackets the final return of a trial that was not solved. Playground gives no reward, so nothing
solves it. Families, colours and thresholds come from
[rules for each class](../../docs/training/teachers.md#minigrid-ids). `explore` and `none` do not
use the families.

**The column `auto` is of one agent that is both taught and explores.** The default teacher also
[races](../../docs/training/auto.md) other agents, which [changes the steps](../auto/README.md) a
little. Delete that column's rows from `trials.csv` to measure it again.

PPO's rounding depends on the processor, so yours may give other steps for the same seed.

**The published figures are not like for like.** `auto` and `explore`
[go back to saved states](../../docs/training/exploring.md), and `auto` also trains on easier
variants. The published methods do neither, except as noted. They give a return at so many million
steps, read from the papers' plots and the Zoo's table.
"""
_MAZES = """
## The large mazes

There solutions are cheap, and the learner is the limit. Only a convolution has clearly helped, and
only on the smaller maze. `--teachers=convolution` runs `auto` with [such a
network](../../examples/minigrid_convolution.py), for twice the steps. It is no default, since it
solves no more levels and a step takes nearly four times as long. In ObstructedMaze's `v0` a ball
can also cover a key, so that some levels cannot be won.

{table}
These changes were tried with one seed each. Seeds alone differ by 0.1 or more.

| Level | Change | Millions of steps | Final return |
|---|---|---|---|
| ObstructedMaze-2Dlhb-v1 | Two 2×2 convolutions | 6 | 0.64 |
| | A memory of 64 | 6 | 0.26 |
| | Two layers of 128 ReLUs | 6 to 8 | 0.27 |
| | 64 environments and a discount of 0.995 | 6 to 8 | 0.22 |
| | An input that says whether the key fits the door | 6 to 8 | 0.48 |
| | Exploring from the states in which the agent is stuck | 6 to 8 | 0.33 |
| | A learning rate that falls to 0 | 10 | 0.47 |
| LockedRoom-v0 | A learning rate that falls to 0 | 10 | 0.64 |
| FourRooms-v0 | A memory of 64 | 4 | 0.62 |
| | 64 environments | 4 | 0.47 |
| | 10,000 training levels in place of 1,000 | 3 | 0.46 |
| | A learning rate that falls to 0 | 10 | 0.52 |
| MazeS11-v0 | A memory of 64 | 4 | 0.59 |
| | 10,000 training levels | 3 | 0.69 |
| | A learning rate that falls to 0 | 10 | 0.75 |
| | Smaller mazes as easier variants | 10 | 0.70 |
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
    for trial in range(trials):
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
    table, solved, missing = [], dict.fromkeys(TRIALS, 0), []
    for name in names:
        runs = {teacher: _ROWS.where(level=name, teacher=teacher) for teacher in TRIALS}
        if not runs["auto"]:
            missing.append(name)
            continue
        first = runs["auto"][0]
        published = _PUBLISHED[name] + _NO_SAVED_STATES if name in _PUBLISHED else ""
        about = name, first["tasks"], number(float(first["threshold"]))
        table.append([*about, *map(_cell, runs.values()), published])
        for teacher, rows in runs.items():
            solved[teacher] += 2 * sum(bool(row["solved_at"]) for row in rows) > len(rows)
    title = (
        f"Of {len(table)} levels, auto solves {solved['auto']} in two trials or more, explore "
        f"{solved['explore']} and none {solved['none']}"
    )
    header = ["Level", "Tasks", "Threshold", *TRIALS, "Published"]
    rest = f"\nNot yet run: {', '.join(missing)}.\n" if missing else ""
    ladder, mazes = TextTable(title, header, table), _MAZES.format(table=markdown(_convolution()))
    text = f"{_INTRO}\n{markdown(ladder)}{rest}{mazes}"
    (FOLDER / "README.md").write_text(text, encoding="utf-8")


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore", jaxcur.ResultWarning)
    sys.path.append(str(FOLDER.parents[1] / "examples"))
    names = levels()
    for name in argv[1:] or names:
        for teacher in flags.FLAGS.teachers:
            train(name, teacher)
    write(names)


if __name__ == "__main__":
    flags.DEFINE_list("teachers", list(TRIALS), "The columns to run.")
    app.run(main)
