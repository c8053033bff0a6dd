"""Compares the default teacher with its own parts, and writes results/auto.

It takes about 45 minutes on two cores, and goes on from the rows of trials.csv. The robots need
the extra `mujoco`. Arguments choose among the tasks.
"""

import collections
import sys
from pathlib import Path

import numpy as np
from absl import app, logging
from scipy import stats
from trial_rows import Row, TrialRows

import jaxcur
from jaxcur.stats import mean_and_interval, paired_gain, verdict
from jaxcur.text import TextTable, markdown, with_interval

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "examples"))
import physics_tasks  # noqa: E402

FOLDER, BUDGET, TRIALS = ROOT / "results" / "auto", 1_500_000, 10
_LEVELS = ("BlockedUnlockPickup", "KeyCorridorS3R3", "DoorKey-16x16", "LavaCrossingS11N5")
_FILES = {
    "car": ROOT / "examples" / "mountaincar_continuous.toml",
    "double pendulum": ROOT / "results" / "spaces" / "pendulum.toml",
}
_PARTS = ("auto", "none", "frontier", "frontier, not shown its task")
_ROBOTS = ("double pendulum", "Hopper-v5")
_TEACHERS = {
    **dict.fromkeys([*physics_tasks.PROBLEMS, "car"], _PARTS),
    **dict.fromkeys(_LEVELS, _PARTS[:3]),
    "double pendulum": _PARTS[:2],
    "Hopper-v5": _PARTS[:1],
}
_COLUMNS = ["task", "teacher", "trial", "solved_at", "final_return", "winner", "exploration_steps"]
ROWS = TrialRows(FOLDER / "trials.csv", _COLUMNS)
_INTRO = f"""# The default teacher against its own parts

Written by `scripts/make_auto.py`. Each cell is `jaxcur train` with `--trials={TRIALS}` and
`--total_steps={BUDGET}`. [`trials.csv`](trials.csv) has every trial.

[`auto`](../../docs/training/auto.md) shares its steps among several agents, and all of those steps
count. `none` gives them all to plain training, and `frontier` to the taught agent. "Not shown its
task" is `sees_task = false` under `[agent]`, which is the default on MiniGrid anyway.

The first eight tasks are in [`examples/physics_tasks.py`](../../examples/physics_tasks.py), and the
car is [this one](../../examples/mountaincar_continuous.toml). **The rule and its constants were
chosen on these same tasks**, with other seeds. The rule for tasks with only `vary` was added after
the double pendulum's own seeds had shown a loss without it. On `windy`, a random policy wins fewer
than one episode in two hundred even at the easiest values that were tried, so there is no easy end
to start from.
"""
_PENDULUM = """The [double pendulum](../spaces/pendulum.toml) varies in twelve ways, and has no
easier values. Brackets are 95% intervals, and the gain's is paired.
"""


def experiment_of(task: str) -> jaxcur.Experiment:
    if task in physics_tasks.PROBLEMS:
        return physics_tasks.experiment(task, BUDGET)
    return jaxcur.load_experiment(_FILES.get(task, task), total_steps=BUDGET)


def run(task: str, label: str, work: Path) -> None:
    experiment, (teacher, _, blind) = experiment_of(task), label.partition(",")
    if blind:
        experiment = experiment.updated(agent={"sees_task": False})
    # Only the robots take long enough to be worth a folder to resume from.
    out = work / f"{task}-{teacher}" if task in _ROBOTS else None
    records = jaxcur.train(experiment, teacher, trials=TRIALS, out=out).teachers[teacher]
    rows = [
        [task, label, trial, x.solved_at, round(x.final_return, 4), x.winner, x.exploration_steps]
        for trial, x in enumerate(records)
    ]
    ROWS.add(rows, work)
    print(task, label, steps_cell(ROWS.where(task=task, teacher=label)), flush=True)


def median_steps(rows: list[Row]) -> float:
    return float(np.median([int(row["solved_at"] or BUDGET) for row in rows]))


def steps_cell(rows: list[Row]) -> str:
    if not rows:
        return ""
    solved = sum(bool(row["solved_at"]) for row in rows)
    return f"{median_steps(rows) / 1e6:.2f}" + (f" ({solved})" if solved < TRIALS else "")


def winners(rows: list[Row]) -> str:
    counts = collections.Counter(row["winner"] for row in rows)
    return ", ".join(f"{name} {count}" for name, count in counts.most_common())


def steps_table() -> str:
    rows, ratios = [], []
    for task in (task for task in _TEACHERS if task not in _ROBOTS):
        own = {teacher: ROWS.where(task=task, teacher=teacher) for teacher in _PARTS}
        best = min(median_steps(own["none"]), median_steps(own["frontier"]))
        ratio = median_steps(own["auto"]) / best if best < BUDGET else None
        ratios += [ratio] if ratio else []
        solved = [row for row in own["auto"] if row["solved_at"]]
        cells = [*map(steps_cell, own.values()), f"{ratio:.2f}" if ratio else "", winners(solved)]
        rows.append([task, *cells])
    header = ["Task", *_PARTS, "auto over the better of none and frontier", "Which agent solved it"]
    title = "Median millions of steps until solved, with the trials solved if not all"
    note = (
        "An unsolved trial counts as the whole budget. The geometric mean of the ratios is "
        f"{stats.gmean(ratios):.2f}.\n"
    )
    return f"{markdown(TextTable(title, header, rows))}\n{note}"


def final_returns(task: str, teacher: str) -> np.ndarray:
    return np.array([float(row["final_return"]) for row in ROWS.where(task=task, teacher=teacher)])


def pendulum_table() -> str:
    auto, none = (final_returns("double pendulum", teacher) for teacher in ("auto", "none"))
    gain = paired_gain(auto, none)
    row = [
        *(with_interval(*mean_and_interval(own)) for own in (auto, none)),
        f"{with_interval(*gain)}, {verdict(*gain, TRIALS)}",
        winners(ROWS.where(task="double pendulum", teacher="auto")),
    ]
    header = ["auto", "none", "Gain of auto", "Which agent was best"]
    return f"{markdown(TextTable('Final return on a double pendulum', header, [row]))}\n{_PENDULUM}"


def hopper_note() -> str:
    unexplored = ROWS.where(task="Hopper-v5", exploration_steps="0")
    mean = with_interval(*mean_and_interval(final_returns("Hopper-v5", "auto")))
    return f"""### Hopper

Hopper-v5 has no variants, so `auto` can differ from `none` only by exploring. It did not explore in
{len(unexplored)} of the {TRIALS} trials, and such a trial is step for step that of `none`.
The final return was {mean}.
"""


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    (work := Path("runs", "auto")).mkdir(parents=True, exist_ok=True)
    FOLDER.mkdir(exist_ok=True)
    for task in argv[1:] or _TEACHERS:
        for teacher in _TEACHERS[task]:
            if not ROWS.where(task=task, teacher=teacher):
                run(task, teacher, work)
    if len(ROWS.where()) == TRIALS * sum(map(len, _TEACHERS.values())):
        text = "\n".join([_INTRO, steps_table(), pendulum_table(), hopper_note()])
        (FOLDER / "README.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
