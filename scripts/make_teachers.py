"""Compares the teachers of ordered families, and writes results/teachers.

It takes about an hour on two cores, and goes on from the rows of trials.csv.
"""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from absl import app, flags, logging
from pages import PAGE_ONLY, paragraph
from scipy import stats
from trial_rows import Row, TrialRows

import jaxcur
from jaxcur.stats import paired_gain, verdict
from jaxcur.teachers.currot import Currot
from jaxcur.teachers.names import METHODS
from jaxcur.teachers.plr import Plr
from jaxcur.text import TextTable, markdown

ROOT = Path(__file__).parent.parent
FOLDER, BUDGET, TRIALS = ROOT / "results" / "teachers", 3_000_000, 10
LEVELS = ("BlockedUnlockPickup", "KeyCorridorS3R3", "DoorKey-16x16", "LavaCrossingS11N5")
_ROWS = TrialRows(
    FOLDER / "trials.csv",
    [
        "family",
        "teacher",
        "trial",
        "solved_at",
        "evaluation_steps",
        "final_return",
        "return_in_farama",
    ],
)
_FIRST_SEED, _EPISODES = 2_000_000, 500  # Neither training nor evaluation has met their levels.
_INTRO = f"""# The teachers compared

A teacher picks the task of each training episode from a *family*: a final task and its easier
variants. This page compares [the teachers](../../docs/training/teaching-methods.md) on four
MiniGrid levels, by the steps that the built-in PPO needs to
[solve](../../docs/training/teachers.md#when-a-run-is-solved) the final task at a return of 0.8.
`python scripts/make_teachers.py` writes the page, and [`trials.csv`](trials.csv) has every trial.

Each cell is `jaxcur train LEVEL --teacher=TEACHER --trials={TRIALS} --total_steps={BUDGET}`, with
PPO's defaults. An unsolved trial counts as the whole budget.

`frontier` stands for the default teacher, `auto`. It picks tasks as `auto` does, and like its
rivals it trains one agent and does not explore. `none` trains on the final task alone. Other pages
measure [`auto` as a whole](../auto/README.md), [`promote` and `bandit`](../methods/README.md), and
[`doraemon`](../published/README.md).
"""
_IN_FARAMA = """\
jaxcur trains in its own JAX version of MiniGrid. The next table checks that the saved policies do
as well in Farama's original environments.
"""
_EVALUATION = """\
The steps above leave out evaluation. The next table gives evaluation's share of all steps.
"""
_LIMITS = """## Limits

- `frontier` has had more tuning than its rivals. It was chosen among about ten designs on these
  levels, with other seeds. `plr`, `alp_gmm` and `currot` each had four settings tried, on other
  seeds, with a laxer test of "solved" and without PPO's running statistics. For `alp_gmm` the
  defaults were best. For the other two, the best settings have a row of their own.
- Only the final task is scored, and only `frontier` and `currot` aim for it. The other teachers
  were published to cover a whole family, so these tables do not test their authors' claims.
- `currot` starts from uniformly drawn tasks here, and in its authors' maze from the easiest tasks.
"""


def variation(name: str, method: type, settings: dict[str, Any]) -> type:
    label = " ".join([name, *(f"{key}={value}" for key, value in settings.items())])
    return type(label if settings else f"{name} (defaults)", (method,), settings)


_TUNED = (
    variation("plr", Plr, {"replay": 0.8, "temperature": 1}),
    variation("currot", Currot, {"level": 0.5}),
)
_ON_OTHER_PAGES = ("auto", "promote", "doraemon", "bandit")
_TEACHERS = {name: name for name in METHODS if name not in _ON_OTHER_PAGES}
_TEACHERS |= {method.__name__: method for method in _TUNED}


def played(policy_file: Path, env_id: str, trial: int) -> float:
    """Each trial has levels of its own, or one hard sample would count against them all."""
    policy, env, returns = jaxcur.load_policy(policy_file), gymnasium.make(env_id), []
    for seed in range(first := _FIRST_SEED + trial * _EPISODES, first + _EPISODES):
        observation, over = env.reset(seed=seed)[0], []
        while not any(over):
            observation, reward, *over, _ = env.step(policy(observation))
        returns.append(reward)
    return float(np.mean(returns))


def steps(rows: list[Row], budget: int) -> np.ndarray:
    """Until solved, in millions."""
    return np.array([int(row["solved_at"] or budget) for row in rows]) / 1e6


def median_steps(level: str, teacher: str) -> float:
    return float(np.median(steps(_ROWS.where(family=level, teacher=teacher), BUDGET)))


def typical_steps(teacher: str) -> float:
    return stats.gmean([median_steps(level, teacher) for level in LEVELS])


def steps_grid(teachers: list[str]) -> TextTable:
    def cell(level: str, teacher: str) -> str:
        median = f"{median_steps(level, teacher):.2f}"
        solved = sum(bool(row["solved_at"]) for row in _ROWS.where(family=level, teacher=teacher))
        return f"{median} ({solved})" if solved < TRIALS else median

    rows = [
        [teacher, *(cell(level, teacher) for level in LEVELS), f"{typical_steps(teacher):.2f}"]
        for teacher in teachers
    ]
    title = "Median millions of steps until solved, with the trials solved if not all"
    return TextTable(title, ["Teacher", *LEVELS, "Geometric mean"], rows)


def finding(teachers: list[str]) -> str:
    first, second, *_ = sorted(teachers, key=typical_steps)
    return paragraph(
        f"By the geometric mean, `{first}` is the fastest, with {typical_steps(first):.2f} million "
        f"steps, and `{second}` is next, with {typical_steps(second):.2f}. Seeds differ widely, so "
        "the next table shows which differences are beyond the noise. An empty cell is unclear."
    )


def verdict_grid(teachers: list[str]) -> TextTable:
    def cell(level: str, teacher: str) -> str:
        frontier, rival = (
            -steps(_ROWS.where(family=level, teacher=t), BUDGET) for t in ("frontier", teacher)
        )
        words = {"better": "frontier is faster", "worse": "frontier is slower", "unclear": ""}
        return words[verdict(*paired_gain(frontier, rival), TRIALS)]

    rows = [[teacher, *(cell(level, teacher) for level in LEVELS)] for teacher in teachers[1:]]
    title = "Where the paired 95% interval of the mean steps tells a teacher from frontier"
    return TextTable(title, ["Teacher", *LEVELS], rows)


def original_grid() -> TextTable:
    rows = []
    for level in LEVELS:
        own = _ROWS.where(family=level, teacher="frontier")
        ours, theirs = (
            np.array([float(r[key]) for r in own]) for key in ("final_return", "return_in_farama")
        )
        means = (f"{x:.2f}" for x in (ours.mean(), theirs.mean(), theirs.min()))
        rows.append([level, *means, str((theirs < 0.8).sum())])
    title = f"The policies of frontier, each on {_EPISODES} new layouts in Farama's environments"
    header = ["Level", "Mean in jaxcur", "Mean in Farama's", "Worst policy", "Policies under 0.8"]
    return TextTable(title, header, rows)


def evaluation_grid() -> TextTable:
    def share(name: str) -> str:
        own = _ROWS.where(family=name, teacher="frontier")
        spent = np.array([int(row["evaluation_steps"]) for row in own]) / 1e6
        return f"{np.median(spent / (spent + steps(own, BUDGET))):.0%}"

    title = "The median share of frontier's steps that evaluation took"
    return TextTable(title, LEVELS, [list(map(share, LEVELS))])


def run(name: str, teacher: str, work: Path) -> None:
    out, rows = work / name / teacher, []
    options = {"trials": TRIALS, "total_steps": BUDGET, "workers": flags.FLAGS.workers}
    found = jaxcur.train(name, [_TEACHERS[teacher]], out=out, **options)
    for trial, record in enumerate(*found.teachers.values()):
        there = None
        if teacher == "frontier":
            (policy,) = out.glob(f"*-{trial}/policy.npz")
            there = round(played(policy, f"MiniGrid-{name}-v0", trial), 4)
        values = record.solved_at, record.evaluation_steps, round(record.final_return, 4)
        rows.append([name, teacher, trial, *values, there])
    _ROWS.add(rows, work)
    print(found.verdict, flush=True)


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    for teacher in argv[1:] or _TEACHERS:
        for name in LEVELS:
            if not PAGE_ONLY.value and not _ROWS.where(family=name, teacher=teacher):
                run(name, teacher, Path(flags.FLAGS.work))
    done = [t for t in _TEACHERS if len(_ROWS.where(teacher=t)) == TRIALS * len(LEVELS)]
    if "frontier" in done and len(done) > 1:
        parts = [_INTRO, markdown(steps_grid(done)), finding(done), markdown(verdict_grid(done))]
        parts += [_IN_FARAMA, markdown(original_grid()), _EVALUATION, markdown(evaluation_grid())]
        text = "\n".join([*parts, _LIMITS])
        (FOLDER / "README.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    flags.DEFINE_string("work", "runs/teachers", "A folder for the runs, from which they resume.")
    flags.DEFINE_integer("workers", None, "How many cores to use. By default, all.")
    app.run(main)
