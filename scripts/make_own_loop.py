"""Runs the examples of a teacher in the user's own loop, and writes results/own-loop.md.

It takes about five minutes on two cores, and goes on from the rows of own-loop.csv. It needs the
extras `sb3` and `gymnax`. Arguments choose among the examples.
"""

import importlib
import inspect
import sys
import tempfile
from pathlib import Path

import numpy as np
from absl import app
from pages import PAGE_ONLY, names_or, paragraph
from trial_rows import TrialRows

from jaxcur.stats import paired_gain, verdict
from jaxcur.text import TextTable, markdown, with_interval

ROOT, SEEDS = Path(__file__).parent.parent, range(5)
_EXAMPLES, _METHODS = ("teach_jax", "teach_supervised", "teach_sb3"), ("auto", "uniform", "none")
_ROWS = TrialRows(
    ROOT / "results" / "own-loop.csv", ["example", "teacher", "seed", "solved_at", "budget"]
)
_INTRO = f"""# Teachers in your own loop

[`jaxcur.Teacher`](../docs/training/own-loop.md) picks tasks for a training loop that you have
written. This page runs three examples of such a loop on {len(SEEDS)} seeds each.
`python scripts/make_own_loop.py` writes the page, and [`own-loop.csv`](own-loop.csv) has every run.

| Example | The loop | The final task |
|---|---|---|
| [`teach_jax`](../examples/teach_jax.py) | REINFORCE in compiled JAX | DeepSea of size 64 |
| [`teach_supervised`](../examples/teach_supervised.py) | Supervised learning of a small RNN | \
The last digit of a sum of 30 digits |
| [`teach_sb3`](../examples/teach_sb3.py) | Stable-Baselines3's PPO | A walk to a beacon 40 steps \
away |

The teacher `auto` is the default. `uniform` draws all difficulties equally often, and `none` trains
on the final task alone. A run is solved when the example's own evaluation of the final task reaches
90% success. Steps are in thousands, and in `teach_supervised` a step is one problem. An unsolved
run counts as the whole budget. The last column is paired by seed, with its 95% interval.
"""
_LIMITS = """\
**These tasks were chosen, on other seeds, for being hard to learn alone.** On MountainCar, and on
DeepSea of size 24, the same loops gained nothing from a teacher.
"""


def run(example: str) -> None:
    train = importlib.import_module(example).train
    budget = inspect.signature(train).parameters["most_steps"].default
    for seed in SEEDS:
        for method in _METHODS:
            if not _ROWS.where(example=example, teacher=method, seed=str(seed)):
                row = [example, method, seed, train(method, seed)[1], budget]
                _ROWS.add([row], Path(tempfile.gettempdir()))
                print(*row, flush=True)


def _thousands(example: str, method: str) -> np.ndarray:
    """Returns the thousands of steps until solved, in the order of the seeds, which pairs them."""
    rows = sorted(_ROWS.where(example=example, teacher=method), key=lambda row: int(row["seed"]))
    return np.array([int(row["solved_at"] or row["budget"]) for row in rows]) / 1000


def write_page() -> None:
    lines = []
    beaten: dict[str, list[str]] = {method: [] for method in _METHODS if method != "auto"}
    for example in _EXAMPLES:
        if len(_ROWS.where(example=example)) < len(SEEDS) * len(_METHODS):
            continue
        for method in _METHODS:
            steps, gap = _thousands(example, method), ""
            if method != "auto":
                gain = paired_gain(steps, _thousands(example, "auto"))
                gap = with_interval(*gain)
                if verdict(*gain, len(SEEDS)) == "better":
                    beaten[method].append(f"`{example}`")
            unsolved = _ROWS.where(example=example, teacher=method, solved_at="")
            solved = f"{len(SEEDS) - len(unsolved)} of {len(SEEDS)}"
            averages = f"{np.median(steps):,.1f}", f"{steps.mean():,.1f}"
            lines.append([example, method, solved, *averages, gap])
    header = ["Example", "Teacher", "Solved", "Median steps", "Mean steps", "More than auto"]
    table = markdown(TextTable("Thousands of steps until the final task is solved", header, lines))
    finding = " ".join(
        f"`auto` is clearly faster than `{method}` in {names_or(examples, 'no example')}."
        for method, examples in beaten.items()
    )
    text = "\n".join([_INTRO, table, paragraph(finding), _LIMITS])
    (ROOT / "results" / "own-loop.md").write_text(text, encoding="utf-8")


def main(argv: list[str]) -> None:
    sys.path.append(str(ROOT / "examples"))
    if not PAGE_ONLY.value:
        for example in argv[1:] or _EXAMPLES:
            run(example)
    write_page()


if __name__ == "__main__":
    app.run(main)
