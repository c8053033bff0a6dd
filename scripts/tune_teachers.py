"""Tries other settings of the teachers, and writes results/teachers/tuning.md.

It goes on from the rows of tuning.csv.
"""

from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags, logging
from make_teachers import FOLDER, MAIN, steps, variation
from scipy import stats
from trial_rows import TrialRows

import jaxcur
from jaxcur.teachers.alp_gmm import AlpGmm
from jaxcur.teachers.currot import Currot
from jaxcur.teachers.plr import Plr
from jaxcur.text import TextTable, markdown

SEED, TRIALS, BUDGET = 1, 4, 1_500_000
FAMILIES = ("KeyCorridorS3R3", "DoorKey-16x16", "MountainCarContinuous")
VARIATIONS: dict[str, tuple[type, list[dict[str, Any]]]] = {
    "plr": (
        Plr,
        [
            {},
            {"replay": 0.5},
            {"replay": 0.8, "temperature": 0.3},
            {"replay": 0.8, "temperature": 1},
        ],
    ),
    "alp_gmm": (
        AlpGmm,
        [
            {},
            {"window": 100},
            {"window": 100, "uniform_share": 0.05},
            {"window": 50, "most_gaussians": 4},
        ],
    ),
    "currot": (
        Currot,
        [{}, {"level": 0.5}, {"level": 0.5, "radius": 2}, {"level": 0.3, "period": 16}],
    ),
}
_ROWS = TrialRows(FOLDER / "tuning.csv", ["family", "teacher", "trial", "solved_at"])
_INTRO = f"""# Tuning the teachers

Written by `scripts/tune_teachers.py`, on seed {SEED}, which [the comparison](README.md) does not
use. A cell is the median of {TRIALS} trials, where an unsolved one counts as the budget of
{BUDGET:,} steps.
"""


def median(name: str, method: type) -> float:
    label, work = method.__name__, Path(flags.FLAGS.work)
    if not _ROWS.where(family=name, teacher=label):
        options = {"trials": TRIALS, "seed": SEED, "workers": flags.FLAGS.workers}
        out = work / "tuning" / name / label
        found = jaxcur.train(MAIN[name], [method], total_steps=BUDGET, out=out, **options)
        records = enumerate(found.teachers[label])
        _ROWS.add([[name, label, trial, record.solved_at] for trial, record in records], work)
        print(found.verdict, flush=True)
    return float(np.median(steps(_ROWS.where(family=name, teacher=label), BUDGET)))


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    methods = [
        variation(name, method, each)
        for name, (method, tried) in VARIATIONS.items()
        for each in tried
    ]
    rows = []
    for method in methods:
        medians = [median(name, method) for name in FAMILIES]
        rows.append([method.__name__, *(f"{x:.2f}" for x in (*medians, stats.gmean(medians)))])
    grid = TextTable(
        "Millions of steps until solved", ["Teacher", *FAMILIES, "Geometric mean"], rows
    )
    (FOLDER / "tuning.md").write_text(f"{_INTRO}\n{markdown(grid)}", encoding="utf-8")


if __name__ == "__main__":
    flags.DEFINE_string("work", "runs/teachers", "A folder for the runs, from which they resume.")
    flags.DEFINE_integer("workers", None, "How many cores to use. By default, all.")
    app.run(main)
