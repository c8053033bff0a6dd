"""Compares all teachers, and writes results/teachers. It takes about an hour on two cores."""

import math
from pathlib import Path

import gymnasium
import numpy as np
from absl import app, flags, logging

import jaxcur
from jaxcur.report.output import markdown
from jaxcur.results.csv_files import write_csv
from jaxcur.results.teacher_comparison import TIME, TeacherComparison
from jaxcur.results.text import TextTable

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
_SEEDS = range(2_000_000, 2_000_100)  # Neither training nor evaluation has met their levels.
_INTRO = f"""# The teachers compared

Written by `scripts/make_teachers.py`. Each column is
`jaxcur train NAME --teacher=all --trials={TRIALS} --total_steps={BUDGET}`, with the built-in PPO's
defaults. The levels are named by their ids alone, and their threshold is 0.8. The cars are
[one with lists](../../examples/mountaincar_continuous.toml), [one with ranges](three-ranges.toml)
and [the discrete one](mountaincar.toml). An unsolved trial counts as the whole budget.
[`trials.csv`](trials.csv) has every trial. [Tuning](tuning.md) used other seeds.
"""


def played(policy_file: Path, env_id: str) -> float:
    policy, env, returns = jaxcur.load_policy(policy_file), gymnasium.make(env_id), []
    for seed in _SEEDS:
        observation, over = env.reset(seed=seed)[0], []
        while not any(over):
            observation, reward, *over, _ = env.step(policy(observation))
        returns.append(reward)
    return float(np.mean(returns))


def median(found: TeacherComparison, teacher: str) -> float:
    return float(np.median(-found.per_trial(TIME)[teacher]))


def steps_grid(found: dict[str, TeacherComparison], teachers: list[str]) -> TextTable:
    def cell(each: TeacherComparison, teacher: str) -> str:
        solved = each.solved(teacher)
        return f"{median(each, teacher) / 1e6:.2f}" + f" ({solved})" * (solved < TRIALS)

    def overall(teacher: str) -> float:
        return math.prod(median(found[name], teacher) for name in MAIN) ** (1 / len(MAIN))

    rows = [
        [
            teacher,
            *(cell(each, teacher) for each in found.values()),
            f"{overall(teacher) / 1e6:.2f}",
        ]
        for teacher in teachers
    ]
    title = "Median millions of steps until solved, with the trials solved if not all"
    return TextTable(title, ["Teacher", *found, "Geometric mean of the first five"], rows)


def verdict_grid(found: dict[str, TeacherComparison], teachers: list[str]) -> TextTable:
    words = {"better": "auto is faster", "worse": "auto is slower", "unclear": ""}
    scores = [each.scores(TIME) for each in found.values()]
    rows = [[teacher, *(words[own[teacher].verdict] for own in scores)] for teacher in teachers[1:]]
    title = "Where the paired 95% interval of the mean steps tells a teacher from auto"
    return TextTable(title, ["Teacher", *found], rows)


def original_grid(found: dict[str, TeacherComparison], work: Path) -> TextTable:
    rows = []
    for level in LEVELS:
        ours = [record.final_return for record in found[level].teachers["auto"]]
        files = (work / level / f"auto-{trial}" / "policy.npz" for trial in range(TRIALS))
        theirs = [played(file, f"MiniGrid-{level}-v0") for file in files]
        rows.append([level, *(f"{x:.2f}" for x in (np.mean(ours), np.mean(theirs), min(theirs)))])
    title = (
        f"The policies that auto saved, on {len(_SEEDS)} other seeds of Farama's own environments"
    )
    return TextTable(
        title, ["Level", "Mean final return", "Mean there", "Worst policy there"], rows
    )


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    work, found = Path(flags.FLAGS.work), dict[str, TeacherComparison]()
    for name, source in FAMILIES.items():
        options = {"trials": TRIALS, "total_steps": BUDGET, "out": work / name}
        found[name] = jaxcur.train(source, flags.FLAGS.teacher, **options)
        print(found[name].verdict, flush=True)
    teachers = list(found[LEVELS[0]].teachers)
    grids = steps_grid(found, teachers), verdict_grid(found, teachers), original_grid(found, work)
    (FOLDER / "README.md").write_text("\n".join([_INTRO, *map(markdown, grids)]), encoding="utf-8")
    rows = [
        [
            name,
            teacher,
            trial,
            record.solved_at,
            record.evaluation_steps,
            round(record.final_return, 4),
        ]
        for name, each in found.items()
        for teacher, records in each.teachers.items()
        for trial, record in enumerate(records)
    ]
    header = ["family", "teacher", "trial", "solved_at", "evaluation_steps", "final_return"]
    write_csv(FOLDER / "trials.csv", header, rows)


if __name__ == "__main__":
    flags.DEFINE_string("work", "runs/teachers", "A folder for the runs, from which they resume.")
    flags.DEFINE_string("teacher", "all", "As in `jaxcur train`. The first has to be auto.")
    app.run(main)
