"""Trains every MiniGrid id from its name alone, and writes results/ladder.

It takes hours. It goes on from the rows of trials.csv, and within a level from its checkpoints.
"""

import dataclasses
import warnings
from pathlib import Path

import gymnasium
import minigrid  # noqa: F401
from absl import app, flags, logging
from trial_rows import Row, TrialRows

import jaxcur
from jaxcur.text import TextTable, markdown, number

FOLDER, TRIALS = Path(__file__).parent.parent / "results" / "ladder", 3
_ROWS = TrialRows(
    FOLDER / "trials.csv",
    ["level", "tasks", "threshold", "teacher", "trial", "solved_at", "final_return"],
)
_NEARER, _MEMORY = "auto, starting nearer", "auto, starting nearer, with memory"
_FIRST = ("KeyCorridorS4R3-v0", "KeyCorridorS6R3-v0", "ObstructedMaze-1Dlhb-v0", "MultiRoom-N6-v0")
_LARGEST_MAZES = ("ObstructedMaze-1Q", "ObstructedMaze-2Q", "ObstructedMaze-Full")
_PUBLISHED = {
    "KeyCorridorS3R3-v0": "RAPID: 0.9 at 4",
    "KeyCorridorS4R3-v0": "RAPID: 0.35 at 20",
    "ObstructedMaze-1Dlhb-v0": "PLR: 0.85 at 50, mixed with two easier levels",
    "ObstructedMaze-2Dlh-v0": "RL Baselines3 Zoo's PPO: 0 at 10",
}
_INTRO = f"""# MiniGrid's levels, from their names alone

Written by `scripts/make_ladder.py`. Each row is `jaxcur train ID --trials={TRIALS}`, and one trial
with `--teacher=none`, each until solved or for ten million steps. A cell gives the millions of
steps until [solved](../../docs/training/teachers.md#when-a-run-is-solved) or, in brackets, the last
return of a trial that was not. Playground gives no reward, so nothing solves it. Families, colours
and thresholds come from [rules for each class](../../docs/training/teachers.md#minigrid-ids).

Where `auto` solved fewer than two trials, two more columns show a change to it. "Starting nearer"
adds the axis `start_within = [2, 6]`, if the family lacks it. "And memory" also sets
[`memory = 64`](../../docs/reference/ppo.md#memory), and is not run on the largest mazes.

PPO's rounding depends on the processor, and the rows are from several, so yours may give other
steps for the same seed.

**The published figures are not like for like.** We train on easier variants of the level, and they
do not. They give a return at so many million steps, read from the papers' plots and the Zoo's
table.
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


def trained(level: str, experiment: jaxcur.Experiment, label: str, trials: int) -> list[Row]:
    if not _ROWS.where(level=level, teacher=label):
        teacher, work = label.split(",")[0], Path(flags.FLAGS.work)
        options = {"trials": trials, "out": work / level / label, "workers": flags.FLAGS.workers}
        found = jaxcur.train(experiment, teacher, **options)
        about = level, len(experiment.family.tasks), found.goals.threshold, label
        rows = [
            [*about, trial, record.solved_at, round(record.final_return, 4)]
            for trial, record in enumerate(found.teachers[teacher])
        ]
        _ROWS.add(rows, work)
        print(found.verdict, flush=True)
    return _ROWS.where(level=level, teacher=label)


def starting_nearer(experiment: jaxcur.Experiment) -> jaxcur.Experiment | None:
    """None if it has that axis already."""
    final = experiment.family.target
    easier = dict(final.easier or {})
    if "start_within" in easier:
        return None
    return experiment.replace(
        tasks=[dataclasses.replace(final, easier=easier | {"start_within": [2, 6]})]
    )


def climb(level: str) -> None:
    experiment = jaxcur.load_experiment(level)
    rows = trained(level, experiment, "auto", TRIALS)
    if sum(bool(row["solved_at"]) for row in rows) < 2:
        if nearer := starting_nearer(experiment):
            trained(level, nearer, _NEARER, 1)
        if not level.startswith(_LARGEST_MAZES):
            trained(level, (nearer or experiment).updated(agent={"memory": 64}), _MEMORY, 1)
    trained(level, experiment, "none", 1)


def write(names: list[str]) -> None:
    def cell(own: list[Row], teacher: str) -> str:
        return ", ".join(
            f"{int(row['solved_at']) / 1e6:.2f}"
            if row["solved_at"]
            else f"({float(row['final_return']):.2f})"
            for row in own
            if row["teacher"] == teacher
        )

    table, solved, missing = [], {"auto": 0, "none": 0}, []
    for name in names:
        own = _ROWS.where(level=name)
        if not (cell(own, "auto") and cell(own, "none")):
            missing.append(name)
            continue
        first = _ROWS.where(level=name, teacher="auto")[0]
        cells = [cell(own, teacher) for teacher in ("auto", _NEARER, _MEMORY, "none")]
        table.append(
            [
                name,
                first["tasks"],
                number(float(first["threshold"])),
                *cells,
                _PUBLISHED.get(name, ""),
            ]
        )
        for teacher, needed in [("auto", 2), ("none", 1)]:
            solved[teacher] += (
                sum(bool(r["solved_at"]) for r in own if r["teacher"] == teacher) >= needed
            )
    title = (
        f"Of {len(table)} levels, auto solves {solved['auto']} in two trials or more, and none "
        f"solves {solved['none']}"
    )
    runs = ["auto", "Starting nearer", "And memory", "none"]
    header = ["Level", "Tasks", "Threshold", *runs, "Published"]
    rest = f"\nNot yet run: {', '.join(missing)}.\n" if missing else ""
    (FOLDER / "README.md").write_text(
        f"{_INTRO}\n{markdown(TextTable(title, header, table))}{rest}", encoding="utf-8"
    )


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore", jaxcur.ResultWarning)  # The easiest levels have no variants.
    names = levels()
    for name in argv[1:] or dict.fromkeys([*_FIRST, *names]):
        climb(name)
        write(names)


if __name__ == "__main__":
    flags.DEFINE_string("work", "runs/ladder", "A folder for the runs, from which they resume.")
    flags.DEFINE_integer("workers", None, "How many cores to use. By default, all.")
    app.run(main)
