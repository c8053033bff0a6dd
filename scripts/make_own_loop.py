"""Runs the examples of a teacher in the user's own loop, and writes results/own-loop.md."""

import importlib
import inspect
import sys
from pathlib import Path

import numpy as np
from absl import app

from jaxcur.stats import mean_and_interval
from jaxcur.text import TextTable, markdown, with_interval

ROOT, SEEDS = Path(__file__).parent.parent, range(10)
_EXAMPLES, _METHODS = ("teach_sb3", "teach_jax", "teach_supervised"), ("auto", "uniform", "none")
_INTRO = f"""# Teachers in the user's own loop

Written by `scripts/make_own_loop.py`. It runs each of the [examples](../examples) on {len(SEEDS)}
seeds. `none` is the final task alone. Steps are in thousands, and in `teach_supervised` they are
problems. An unsolved run counts as the whole budget. The last column is paired by seed, with its
95% interval.

**These tasks were chosen, on other seeds, for being hard to learn alone.** On MountainCar, and on
DeepSea of size 24, the same loops gained nothing from a teacher.
"""


def rows_of(example: str) -> list[list[str]]:
    train = importlib.import_module(example).train
    budget, rows = inspect.signature(train).parameters["most_steps"].default, []
    solved = {method: [train(method, seed)[1] for seed in SEEDS] for method in _METHODS}
    steps = {method: np.array([x or budget for x in own]) / 1000 for method, own in solved.items()}
    for method, own in steps.items():
        gap = with_interval(*mean_and_interval(own - steps["auto"])) if method != "auto" else ""
        count = f"{sum(map(bool, solved[method]))} of {len(SEEDS)}"
        rows.append([example, method, count, f"{np.median(own):,.1f}", f"{own.mean():,.1f}", gap])
    return rows


def main(argv: list[str]) -> None:
    sys.path.append(str(ROOT / "examples"))
    header = ["Example", "Teacher", "Solved", "Median steps", "Mean", "More than auto"]
    rows = [row for example in _EXAMPLES for row in rows_of(example)]
    table = markdown(TextTable("Steps until the final task is solved", header, rows))
    (ROOT / "results" / "own-loop.md").write_text(f"{_INTRO}\n{table}", encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
