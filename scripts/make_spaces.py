"""Compares teachers on a robot's physics and on prompts, and writes results/spaces.

It takes about half an hour on one core, and goes on from the rows of trials.csv. It needs the extra
`mujoco`. Arguments choose among "physics" and "prompts".
"""

import tracemalloc
from pathlib import Path

import numpy as np
import sorting_grpo
from absl import app, logging
from benchmarks.time_wide_teacher import BARE_DRAW, median_seconds
from trial_rows import TrialRows

import jaxcur
from jaxcur.stats import mean_and_interval, paired_gain, verdict
from jaxcur.text import TextTable, markdown, with_interval

FOLDER, TRIALS = Path(__file__).parent.parent / "results" / "spaces", 5
_ROWS = TrialRows(FOLDER / "trials.csv", ["task", "teacher", "trial", "value"])
_TEACHERS = {
    "physics": ["auto", "doraemon", "adr", "none"],
    "prompts": ["auto with features", "auto", "uniform", "dynamic sampling", "no GRPO"],
}
_INTRO = f"""# Teachers on physics and on prompts

Written by `scripts/make_spaces.py`. Each row has {TRIALS} trials, with the same seeds in all rows.
Brackets are 95% intervals, and a gain's is paired. No setting was tuned for either task.
[`trials.csv`](trials.csv) has every trial.
"""
_PHYSICS = """## A double pendulum with twelve Spreads

This is `jaxcur train pendulum.toml --teacher=auto,doraemon,adr,none --trials=5 --keep_going`, with
[this file](pendulum.toml). The value is the final return of each run's best agent, on new tasks
from the target. `none` is plain domain randomization. A return of 1,870 would be perfect, and some
of the tasks may be impossible. [`results/auto`](../auto/README.md) has five times this budget.
"""
_PROMPTS = """## Sorting digits by GRPO

A transformer of two layers and width 32 sorts 2 to 8 digits, and is paid for a wholly right answer.
It imitates answers until it gets 15% right. Each method then has 100,000 rollouts, in groups of 8,
on 20,000 prompts. The value is the accuracy on 1,000 further prompts from the same generator, of
which the short ones are among the training prompts too. The features are the prompt's length.
Dynamic sampling fills each batch with groups that have both wins and losses, so it makes fewer
updates from its rollouts.
"""


def physics(work: Path) -> None:
    for teacher in _TEACHERS["physics"]:
        if not _ROWS.where(task="physics", teacher=teacher):
            options = {"trials": TRIALS, "keep_going": True, "out": work / teacher}
            runs = jaxcur.train(FOLDER / "pendulum.toml", teacher, **options).teachers[teacher]
            rows = [["physics", teacher, i, round(x.final_return, 1)] for i, x in enumerate(runs)]
            _ROWS.add(rows, work)


def prompts(work: Path) -> None:
    for seed in range(TRIALS):
        if not _ROWS.where(task="prompts", trial=str(seed)):
            trial = sorting_grpo.Trial(seed)
            *methods, before = _TEACHERS["prompts"]
            values = {name: trial.run(name) for name in methods}
            values[before] = trial.accuracy(trial.weights)
            _ROWS.add([["prompts", name, seed, round(x, 3)] for name, x in values.items()], work)


def comparison(task: str, baseline: str, title: str) -> str:
    values = {
        name: np.array([float(row["value"]) for row in _ROWS.where(task=task, teacher=name)])
        for name in _TEACHERS[task]
    }
    rows = []
    for name, own in values.items():
        row = [name, with_interval(*mean_and_interval(own))]
        for gain in (paired_gain(own, values[baseline]), paired_gain(values["auto"], own)):
            is_itself = not gain[0] and np.isnan(gain[1][0])
            row.append("" if is_itself else f"{with_interval(*gain)}, {verdict(*gain, TRIALS)}")
        rows.append(row)
    header = ["Method", "Value", f"Its gain over {baseline}", "auto's gain over it"]
    return markdown(TextTable(title, header, rows))


def costs() -> str:
    seconds, rng = median_seconds("propose_arrays", 300), np.random.default_rng(0)
    ours, plain = seconds["propose_arrays and update"], seconds[BARE_DRAW]
    tracemalloc.start()
    teacher = jaxcur.Teacher({"prompt": jaxcur.Items(10**6)})
    teacher.update(teacher.propose_arrays(128), rng.integers(2, size=(128, 8)))
    held = tracemalloc.get_traced_memory()[0]
    return f"""## What auto costs

`propose_arrays` and `update` for 4,096 tasks on 12 Spreads take {ours * 1000:.1f} ms. That is
{ours / plain:.1f} times what NumPy takes to draw as many uniform tasks. Each is the median of 300
calls, in one run. A teacher of a million items holds {held / 10**6:.0f} bytes for each, beside
their features.
"""


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    (work := Path("runs", "spaces")).mkdir(parents=True, exist_ok=True)
    for name in argv[1:] or _TEACHERS:
        {"physics": physics, "prompts": prompts}[name](work)
    if len(_ROWS.where()) == TRIALS * sum(map(len, _TEACHERS.values())):
        parts = [_INTRO, _PHYSICS, comparison("physics", "none", "Final return")]
        parts += [_PROMPTS, comparison("prompts", "uniform", "Accuracy"), costs()]
        (FOLDER / "README.md").write_text("\n".join(parts), encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
