"""Compares teachers on a robot's physics and on prompts, and writes results/spaces.

It takes about half an hour on one core, and goes on from the rows of trials.csv. It needs the extra
`mujoco`. Arguments choose among "physics" and "prompts".
"""

from pathlib import Path

import numpy as np
import sorting_grpo
from absl import app, logging
from pages import PAGE_ONLY
from trial_rows import TrialRows

import jaxcur
from jaxcur.stats import mean_and_interval, paired_gain, verdict
from jaxcur.text import TextTable, markdown, with_interval

FOLDER, TRIALS = Path(__file__).parent.parent / "results" / "spaces", 5
_ROWS = TrialRows(FOLDER / "trials.csv", ["task", "teacher", "trial", "value"])
_TEACHERS = {
    "physics": ["auto", "doraemon", "adr", "none"],
    "prompts": ["auto with features", "auto", "bandit", "uniform", "dynamic sampling", "no GRPO"],
}
_INTRO = f"""# Teachers on physics and on prompts

Some problems have no single final task. A robot has to cope with any friction, and a language model
with a whole data set. The goal is then a high mean score over
[a distribution of tasks](../../docs/training/spaces.md), which is called the *target*. This page
compares teachers on one problem of each kind. `python scripts/make_spaces.py` writes the page, and
[`trials.csv`](trials.csv) has every trial.

Each row has {TRIALS} trials, with the same seeds in all rows. Brackets are 95% intervals, and gains
are paired by trial. A gain is "unclear" if its interval includes 0. No setting was tuned for either
problem.
"""
_PHYSICS = """## A double pendulum with twelve Spreads

A `Spread` is a number that each episode draws from an interval.
[This double pendulum](pendulum.toml) has twelve of them, such as masses, dampings and gravity. The
command is `jaxcur train pendulum.toml --teacher=auto,doraemon,adr,none --trials=5 --keep_going`.
`none` draws every episode from the target, which is plain domain randomization.

The value is the mean return of each run's best agent, on new tasks from the target. A return of
1,870 would be perfect, though some of the tasks may be impossible.
"""
_PHYSICS_LIMITS = """\
No teacher beats plain domain randomization here. The budget of 300,032 steps is small, which may
count against `doraemon` and `adr`, since they widen the distribution gradually.
[The default teacher's page](../auto/README.md) compares `auto` and `none` on five times the budget.
"""
_PROMPTS = """## Sorting digits by GRPO

A transformer of two layers and width 32 sorts 2 to 8 digits, and is rewarded for a wholly right
answer. It first imitates answers until it gets 15% right, which is the row "no GRPO". Each method
then picks among 20,000 prompts, for 100,000 rollouts in groups of 8. The value is the accuracy on
1,000 further prompts from the same generator.

| Method | How it picks prompts |
|---|---|
| `auto` | It predicts which prompts will get both right and wrong answers. |
| `auto` with features | The same, and it is also told each prompt's length. |
| `bandit` | It prefers prompts whose success rate, drawn from a Beta posterior, is near a half. |
| uniform | It takes the prompts in a random order. |
| dynamic sampling | It takes them in a random order, and learns only from groups that have both \
right and wrong answers. So it makes fewer updates from its rollouts. |
"""
_PROMPT_LIMITS = """\
The gains over uniform prompts are small, and so is the model. The short prompts of the test are
among the training prompts too, since there are few of them. The rollouts suffice for only 12,500
groups, so a teacher without features knows nothing about most prompts.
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
        done = {row["teacher"] for row in _ROWS.where(task="prompts", trial=str(seed))}
        missing = [name for name in _TEACHERS["prompts"] if name not in done]
        if not missing:
            continue
        trial = sorting_grpo.Trial(seed)
        for name in missing:
            accuracy = trial.accuracy(trial.weights) if name == "no GRPO" else trial.run(name)
            _ROWS.add([["prompts", name, seed, round(accuracy, 3)]], work)
            print(name, seed, accuracy, flush=True)


def _values(task: str, method: str) -> np.ndarray:
    """Returns the values in the order of the trials, which pairs them."""
    rows = sorted(_ROWS.where(task=task, teacher=method), key=lambda row: int(row["trial"]))
    return np.array([float(row["value"]) for row in rows])


def comparison(task: str, baseline: str, title: str) -> str:
    values = {name: _values(task, name) for name in _TEACHERS[task]}
    values = {name: own for name, own in values.items() if len(own) == TRIALS}
    rows = []
    for name, own in values.items():
        row = [name, with_interval(*mean_and_interval(own))]
        for gain in (paired_gain(own, values[baseline]), paired_gain(values["auto"], own)):
            is_itself = not gain[0] and np.isnan(gain[1][0])
            row.append("" if is_itself else f"{with_interval(*gain)}, {verdict(*gain, TRIALS)}")
        rows.append(row)
    header = ["Method", "Value", f"Its gain over {baseline}", "auto's gain over it"]
    return markdown(TextTable(title, header, rows))


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    (work := Path("runs", "spaces")).mkdir(parents=True, exist_ok=True)
    if not PAGE_ONLY.value:
        for name in argv[1:] or _TEACHERS:
            {"physics": physics, "prompts": prompts}[name](work)
    compared = [
        ("physics", "none"),
        ("physics", "auto"),
        ("prompts", "uniform"),
        ("prompts", "auto"),
    ]
    if all(len(_values(task, method)) == TRIALS for task, method in compared):
        parts = [_INTRO, _PHYSICS, comparison("physics", "none", "Final return"), _PHYSICS_LIMITS]
        parts += [_PROMPTS, comparison("prompts", "uniform", "Accuracy"), _PROMPT_LIMITS]
        (FOLDER / "README.md").write_text("\n".join(parts), encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
