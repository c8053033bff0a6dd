"""Compares the teachers of ordered families, and writes results/teachers.

It takes about an hour on two cores, and goes on from the rows of trials.csv.
"""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from absl import app, flags, logging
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
MAIN = {
    **{level: level for level in LEVELS},
    "MountainCarContinuous": str(ROOT / "examples" / "mountaincar_continuous.toml"),
}
FAMILIES = MAIN | {
    "The same, three ranges": str(FOLDER / "three-ranges.toml"),
    "MountainCar": str(FOLDER / "mountaincar.toml"),
}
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

Written by `scripts/make_teachers.py`. Each cell is
`jaxcur train NAME --teacher=TEACHER --trials={TRIALS} --total_steps={BUDGET}`, with the built-in
PPO's defaults. The levels are named by their ids alone, and their threshold is 0.8. The cars are
[one with lists](../../examples/mountaincar_continuous.toml), [one with ranges](three-ranges.toml)
and [the discrete one](mountaincar.toml). An unsolved trial counts as the whole budget.
[`trials.csv`](trials.csv) has every trial.

`plr`, `alp_gmm` and `currot` each had four settings [tried on other seeds](tuning.md). Where the
best was not the default, it has a row here, and its name gives the settings. `auto` has an
advantage: about ten versions of it were tried on the first five families, with other seeds.
`promote`, `doraemon` and `bandit` are for [other kinds of family](../spaces/README.md).

**Here `auto` only chooses tasks**, as its rivals do: it is `--teacher=frontier`. The default
also races a plain agent and explores, and [`results/auto`](../auto/README.md) has that.

Only the final task is scored, and only `auto` and `currot` favour it. The others were published to
cover a whole family, so these tables do not test their own claims. `currot` starts from uniform
tasks here, and in its authors' maze from the easiest ones.
"""


def variation(name: str, method: type, settings: dict[str, Any]) -> type:
    label = " ".join([name, *(f"{key}={value}" for key, value in settings.items())])
    return type(label if settings else f"{name} (defaults)", (method,), settings)


_TUNED = (
    variation("plr", Plr, {"replay": 0.8, "temperature": 1}),
    variation("currot", Currot, {"level": 0.5}),
)
_FOR_OTHER_SPACES = ("promote", "doraemon", "bandit")
_TEACHERS = {name: name for name in METHODS if name not in (*_FOR_OTHER_SPACES, "frontier")}
_TEACHERS["auto"] = "frontier"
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


def steps_grid(teachers: list[str]) -> TextTable:
    rows = []
    for teacher in teachers:
        cells, medians = [], {}
        for name in FAMILIES:
            own = _ROWS.where(family=name, teacher=teacher)
            medians[name] = float(np.median(steps(own, BUDGET)))
            solved = sum(bool(row["solved_at"]) for row in own)
            cells.append(f"{medians[name]:.2f}" + f" ({solved})" * (solved < TRIALS))
        rows.append([teacher, *cells, f"{stats.gmean([medians[name] for name in MAIN]):.2f}"])
    title = "Median millions of steps until solved, with the trials solved if not all"
    return TextTable(title, ["Teacher", *FAMILIES, "Geometric mean of the first five"], rows)


def verdict_grid(teachers: list[str]) -> TextTable:
    def cell(name: str, teacher: str) -> str:
        auto, rival = (
            -steps(_ROWS.where(family=name, teacher=t), BUDGET) for t in ("auto", teacher)
        )
        words = {"better": "auto is faster", "worse": "auto is slower", "unclear": ""}
        return words[verdict(*paired_gain(auto, rival), TRIALS)]

    rows = [[teacher, *(cell(name, teacher) for name in FAMILIES)] for teacher in teachers[1:]]
    title = "Where the paired 95% interval of the mean steps tells a teacher from auto"
    return TextTable(title, ["Teacher", *FAMILIES], rows)


def original_grid() -> TextTable:
    rows = []
    for level in LEVELS:
        own = _ROWS.where(family=level, teacher="auto")
        ours, theirs = (
            np.array([float(r[key]) for r in own]) for key in ("final_return", "return_in_farama")
        )
        means = (f"{x:.2f}" for x in (ours.mean(), theirs.mean(), theirs.min()))
        rows.append([level, *means, str((theirs < 0.8).sum())])
    title = f"The policies that auto saved, each on {_EPISODES} new levels in Farama's environments"
    header = ["Level", "Mean final return", "Mean there", "Worst policy there", "Under 0.8"]
    return TextTable(title, header, rows)


def evaluation_grid() -> TextTable:
    def share(name: str) -> str:
        own = _ROWS.where(family=name, teacher="auto")
        spent = np.array([int(row["evaluation_steps"]) for row in own]) / 1e6
        return f"{np.median(spent / (spent + steps(own, BUDGET))):.0%}"

    title = "The median share of auto's steps that evaluation took"
    return TextTable(title, list(FAMILIES), [list(map(share, FAMILIES))])


def run(name: str, teacher: str, work: Path) -> None:
    out, rows = work / name / teacher, []
    options = {"trials": TRIALS, "total_steps": BUDGET, "workers": flags.FLAGS.workers}
    found = jaxcur.train(FAMILIES[name], [_TEACHERS[teacher]], out=out, **options)
    for trial, record in enumerate(*found.teachers.values()):
        there = None
        if teacher == "auto" and name in LEVELS:
            (policy,) = out.glob(f"*-{trial}/policy.npz")
            there = round(played(policy, f"MiniGrid-{name}-v0", trial), 4)
        values = record.solved_at, record.evaluation_steps, round(record.final_return, 4)
        rows.append([name, teacher, trial, *values, there])
    _ROWS.add(rows, work)
    print(found.verdict, flush=True)


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    for teacher in argv[1:] or _TEACHERS:
        for name in FAMILIES:
            if not _ROWS.where(family=name, teacher=teacher):
                run(name, teacher, Path(flags.FLAGS.work))
    done = [t for t in _TEACHERS if len(_ROWS.where(teacher=t)) == TRIALS * len(FAMILIES)]
    if "auto" in done:
        grids = steps_grid(done), verdict_grid(done), original_grid(), evaluation_grid()
        text = "\n".join([_INTRO, *map(markdown, grids)])
        (FOLDER / "README.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    flags.DEFINE_string("work", "runs/teachers", "A folder for the runs, from which they resume.")
    flags.DEFINE_integer("workers", None, "How many cores to use. By default, all.")
    app.run(main)
