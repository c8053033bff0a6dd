"""Compares the default teacher with its own parts, and writes results/auto.

It takes about 45 minutes on two cores, and goes on from the rows of trials.csv. The robots need
the extra `mujoco`. Arguments choose among the tasks.
"""

import collections
import sys
from pathlib import Path

import numpy as np
from absl import app, logging
from pages import PAGE_ONLY, names_or, paragraph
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

The default teacher, [`auto`](../../docs/training/auto.md), shares one budget of steps among up to
three agents. The *plain* agent trains on the final task alone. The *taught* agent trains on the
easier variants that a teacher picks. The *exploring* agent also imitates winning episodes that it
finds from saved states. This page measures what that race costs or gains, against giving all steps
to one agent.

| Column | Who gets the steps |
|---|---|
| `auto` | All three agents, and the steps of all of them count. |
| `none` | The plain agent. |
| `frontier` | The taught agent. |
| `frontier`, not shown its task | The taught agent, with `sees_task = false` under `[agent]`, so \
that PPO is not told which variant it is in. On MiniGrid that is the default. |

Each cell is `jaxcur train` with `--trials={TRIALS} --total_steps={BUDGET}`. The measure is the
number of training steps until the task is
[solved](../../docs/training/teachers.md#when-a-run-is-solved), and an unsolved trial counts as the
whole budget. The first eight tasks are in
[`examples/physics_tasks.py`](../../examples/physics_tasks.py). Then come
[a mountain car](../../examples/mountaincar_continuous.toml) and four MiniGrid levels.
`python scripts/make_auto.py` writes the page, and [`trials.csv`](trials.csv) has every trial.
"""
_PENDULUM = """\
The [double pendulum](../spaces/pendulum.toml) has twelve physical numbers that vary from episode to
episode, and no easier variants. Brackets are 95% intervals, and the gain is paired by trial.
"""
_LIMITS = """## Limits

- **The race's rule and its constants were chosen on these same tasks**, with other seeds. So the
  race may cost more on a new task.
- The double pendulum's seeds are not held out: the rule for tasks that have only `vary` was chosen
  on them.
- `windy` has no easy end for a teacher to start from. Even at the easiest values that were checked,
  a random policy wins fewer than one episode in two hundred.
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
    rows, ratios, unsolved = [], [], []
    for task in (task for task in _TEACHERS if task not in _ROBOTS):
        own = {teacher: ROWS.where(task=task, teacher=teacher) for teacher in _PARTS}
        best = min(median_steps(own["none"]), median_steps(own["frontier"]))
        ratio = median_steps(own["auto"]) / best if best < BUDGET else None
        ratios += [ratio] if ratio else []
        solved = [row for row in own["auto"] if row["solved_at"]]
        if not solved:
            unsolved.append(f"`{task}`")
        cells = [*map(steps_cell, own.values()), f"{ratio:.2f}" if ratio else "", winners(solved)]
        rows.append([task, *cells])
    header = ["Task", *_PARTS, "auto over the better of none and frontier", "Which agent solved it"]
    title = "Median millions of steps until solved, with the trials solved if not all"
    note = (
        f"`auto` takes from {min(ratios):.2f} to {max(ratios):.2f} times the steps of the better "
        f"of `none` and `frontier`, and the geometric mean is {stats.gmean(ratios):.2f}. Which of "
        "those two is better depends on the task, and is known only after running both. Every "
        f"trial of `auto` fails on {names_or(unsolved, 'no task')}."
    )
    return f"{markdown(TextTable(title, header, rows))}\n{paragraph(note)}"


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
            if not PAGE_ONLY.value and not ROWS.where(task=task, teacher=teacher):
                run(task, teacher, work)
    if len(ROWS.where()) == TRIALS * sum(map(len, _TEACHERS.values())):
        text = "\n".join([_INTRO, steps_table(), pendulum_table(), hopper_note(), _LIMITS])
        (FOLDER / "README.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
