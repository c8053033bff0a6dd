"""Trains tasks that have no easier variants, and writes results/explore.

It takes about an hour on one core, and goes on from the rows of trials.csv. It needs the extras
`minigrid`, `gymnax` and `robotics`. Name some tasks to run only those.
"""

import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import app, logging
from pages import PAGE_ONLY
from trial_rows import Row, TrialRows

import jaxcur
from jaxcur.stats import paired_gain
from jaxcur.text import TextTable, markdown, number, with_interval

FOLDER = Path(__file__).parent.parent / "results" / "explore"
_ROWS = TrialRows(
    FOLDER / "trials.csv",
    ["task", "teacher", "trial", "solved_at", "steps", "exploration_steps", "final_return"],
)


class Case(NamedTuple):
    id: str
    total_steps: int
    overrides: dict[str, Any] = {}  # noqa: RUF012
    teachers: tuple[str, ...] = ("explore",)
    trials: int = 5


_HARD = {
    "KeyCorridorS3R3": Case("KeyCorridorS3R3", 5_000_000),
    "BlockedUnlockPickup": Case("BlockedUnlockPickup", 5_000_000),
    "DoorKey-16x16": Case("DoorKey-16x16", 5_000_000),
    "KeyCorridorS4R3": Case("KeyCorridorS4R3", 5_000_000),
    "ObstructedMaze-1Dlhb": Case("ObstructedMaze-1Dlhb", 5_000_000),
    "MultiRoom-N6": Case("MultiRoom-N6", 5_000_000),
    "DeepSea": Case("DeepSea-bsuite", 1_000_000, {"size": 32, "metrics.threshold": 0.9}),
    "MountainCarContinuous": Case("MountainCarContinuous-v0", 600_000, {"metrics.threshold": 85}),
    "PointMaze_Medium": Case(
        "PointMaze_Medium-v3",
        3_000_000,
        {"continuing_task": False, "metrics.threshold": 0.8},
        trials=3,
    ),
}
_EASY = {
    "CartPole": Case("CartPole-v1", 300_000, {}, ("auto", "none")),
    "Acrobot": Case("Acrobot-v1", 300_000, {}, ("auto", "none")),
    "FrozenLake8x8": Case(
        "FrozenLake8x8-v1", 1_000_000, {"metrics.threshold": 0.7}, ("auto", "none", "explore")
    ),
}
_INTRO = """# Teaching with no easier variants

When a reward is sparse and the task has no easier variants, the teacher
[`explore`](../../docs/training/exploring.md) goes back to saved states of the simulator until it
finds winning episodes, and PPO imitates those. This page measures how many steps that takes.
`python scripts/make_explore.py` writes the page, and [`trials.csv`](trials.csv) has every trial.

Trial *n* is `jaxcur train ID --teacher=TEACHER --seed=n`, with the default settings. Steps are in
millions, and count every step of the simulator except evaluation. "No" marks an unsolved trial.
"Exploration" is the share of the steps that went into the search for winning episodes.

A task is [solved](../../docs/training/teachers.md#when-a-run-is-solved) when the mean return passes
a test against its threshold:

| Task | Threshold |
|---|---|
| MiniGrid's levels | 0.8, but 0.5 in MultiRoom |
| gymnax's DeepSea, of size 32 | 0.9 |
| Gymnasium's MountainCarContinuous | 85 |
| PointMaze, with `continuing_task = false` | 0.8 |
| FrozenLake, which is slippery | 0.7 |
| CartPole and Acrobot | The threshold that Gymnasium registers |

## Where rewards are sparse

For the MiniGrid levels, [the ladder](../ladder/README.md) shows how plain training does.
"""
_WHERE_PLAIN_LEARNS = """## Where plain training learns

Here exploration is not needed, so the question is what it costs. `none` is plain training. The
default teacher, `auto`, explores only when training makes too little progress. The last column is
the gain in final return over `none`, paired by trial, with its 95% interval.
"""
_LIMITS = """## Limits

- **These figures are not like for like with published results**, such as those in the ladder.
  `explore` goes back to saved states, and those methods do not.
- The defaults were chosen on most of the first table's tasks and on FrozenLake, with other seeds.
  PointMaze's first seed is not held out: it had a part in choosing them.
- Nothing here shows that exploration helps in manipulation or in an open world. In one short trial
  each on FetchPush and Craftax-Classic, it did about as well as plain training.
"""


def train(name: str, case: Case) -> None:
    experiment = jaxcur.load_experiment(case.id, overrides=case.overrides)
    for trial in range(case.trials):
        for teacher in case.teachers:
            if not _ROWS.where(task=name, teacher=teacher, trial=str(trial)):
                found = jaxcur.train(experiment, teacher, seed=trial, total_steps=case.total_steps)
                run = found.first
                counts = run.solved_at, run.steps, run.exploration_steps
                row = [name, teacher, trial, *counts, round(run.final_return, 3)]
                _ROWS.add([row], Path(tempfile.gettempdir()))
                print(teacher, found.verdict, flush=True)


def _column(rows: list[Row], name: str) -> np.ndarray:
    """In the order of the trials, which pairs them."""
    in_order = sorted(rows, key=lambda row: int(row["trial"]))
    return np.array([float(row[name] or "inf") for row in in_order])


def _millions(steps: float) -> str:
    return f"{steps / 1e6:.2f}" if np.isfinite(steps) else "no"


def table(title: str, cases: dict[str, Case]) -> TextTable:
    header = ["Task", "Budget", "Teacher", "Median", "Each trial", "Exploration", "Final return"]
    lines, compares = [], any(case.teachers[1:] for case in cases.values())
    for name, case in cases.items():
        plain = _column(_ROWS.where(task=name, teacher="none"), "final_return")
        for teacher in case.teachers:
            if len(rows := _ROWS.where(task=name, teacher=teacher)) < case.trials:
                continue
            steps, returns = _column(rows, "solved_at"), _column(rows, "final_return")
            share = _column(rows, "exploration_steps").sum() / _column(rows, "steps").sum()
            is_paired = teacher != "none" and len(plain) == len(returns)
            gain = with_interval(*paired_gain(returns, plain)) if is_paired else ""
            solved = _millions(np.median(steps)), ", ".join(map(_millions, steps))
            line = [name, _millions(case.total_steps), teacher, *solved, f"{share:.0%}"]
            lines.append([*line, number(returns.mean()), *[gain] * compares])
    return TextTable(title, header + ["Over none"] * compares, lines)


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore", jaxcur.ResultWarning)
    FOLDER.mkdir(exist_ok=True)
    cases = _HARD | _EASY
    if not PAGE_ONLY.value:
        for name in argv[1:] or cases:
            train(name, cases[name])
    hard = markdown(table("Millions of steps until solved, where rewards are sparse", _HARD))
    easy = markdown(table("Millions of steps until solved, where plain training learns", _EASY))
    text = "\n".join([_INTRO, hard, _WHERE_PLAIN_LEARNS, easy, _LIMITS])
    (FOLDER / "README.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
