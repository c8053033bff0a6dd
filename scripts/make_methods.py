"""Measures demonstrations and the teachers `promote` and `bandit`, and writes results/methods.

It takes about five minutes on two cores, and goes on from the rows of trials.csv. Arguments choose
among "teachers" and "demonstrations". Run `make_auto.py` first: the teachers are compared with its
rows of `auto`, `frontier` and `none`.
"""

import collections
import contextlib
import json
import warnings
from pathlib import Path
from typing import Any

import gymnasium
import make_auto
import minigrid  # noqa: F401
import numpy as np
from absl import app, logging
from minigrid.core.actions import Actions
from minigrid.core.constants import DIR_TO_VEC
from pages import PAGE_ONLY, paragraph
from trial_rows import Row, TrialRows

import jaxcur
from jaxcur.stats import mean_and_interval, paired_gain, verdict
from jaxcur.text import TextTable, listed, markdown, with_interval

FOLDER, WORK = make_auto.ROOT / "results" / "methods", Path("runs", "methods")
ROWS = TrialRows(FOLDER / "trials.csv", ["part", "task", "method", "trial", "solved_at"])
TEACHER_TASKS = ("DoorKey-16x16", "push", "crane")
TEACHERS = ("promote", "bandit")
RIVALS = ("none", "frontier", "auto")
DEMO_TASK = "DoorKey-16x16"
DEMO_BUDGET = 1_000_000
DEMO_TRIALS = 6
DEMOS_IN_A_TRIAL = 10
_WITH_DEMOS = " with demonstrations"
_IMITATORS = ("explore", "auto")
_DEMO_METHODS = ("none", *(name + end for name in _IMITATORS for end in ("", _WITH_DEMOS)))
_FIRST_DEMO_SEED = 3_000_000  # Far from the seeds of the levels that evaluation holds out.

Demonstration = dict[str, Any]
Pose = tuple[int, int, int]  # A column, a row and a direction.


def _way_to_face(level: Any, kind: str) -> list[int]:
    """Returns the fewest turns and steps after which the agent faces an object of this kind."""
    start: Pose = (*map(int, level.agent_pos), level.agent_dir)
    ways: dict[Pose, list[int]] = {start: []}
    queue = collections.deque([start])
    while queue:
        pose = queue.popleft()
        column, row, direction = pose
        ahead = tuple(map(int, DIR_TO_VEC[direction] + (column, row)))
        cell = level.grid.get(*ahead)
        if cell and cell.type == kind:
            return ways[pose]
        moves = {
            Actions.left: (column, row, (direction - 1) % 4),
            Actions.right: (column, row, (direction + 1) % 4),
        }
        if cell is None or cell.can_overlap():
            moves[Actions.forward] = (*ahead, direction)
        for action, after in moves.items():
            if after not in ways:
                ways[after] = [*ways[pose], int(action)]
                queue.append(after)
    raise ValueError(f"the agent cannot reach a {kind}")


def doorkey_demonstrations(trial: int) -> list[Demonstration]:
    """Walks by the shortest way to the key, the door and the goal. Each trial has other levels."""
    errands = {"key": Actions.pickup, "door": Actions.toggle, "goal": Actions.forward}
    first_seed = _FIRST_DEMO_SEED + trial * DEMOS_IN_A_TRIAL
    demonstrations = []
    with contextlib.closing(gymnasium.make(f"MiniGrid-{DEMO_TASK}-v0")) as env:
        for seed in range(first_seed, first_seed + DEMOS_IN_A_TRIAL):
            env.reset(seed=seed)
            actions = []
            for kind, last_action in errands.items():
                for action in [*_way_to_face(env.unwrapped, kind), int(last_action)]:
                    env.step(action)
                    actions.append(action)
            demonstrations.append({"seed": seed, "actions": actions})
    return demonstrations


_INTRO = """# Demonstrations, `promote` and `bandit`

This page measures three features of `jaxcur train`: learning from demonstrations, and the teachers
`promote` and `bandit`. A teacher picks the task of each training episode.
`python scripts/make_methods.py` writes the page, and [`trials.csv`](trials.csv) has the trials.

The measure is the number of training steps, in millions, until the task is
[solved](../../docs/training/teachers.md#when-a-run-is-solved), so less is better. An unsolved trial
counts as the whole budget, which flatters a method that often fails. Brackets are 95% intervals.
A trial has the same seed under every method, so the differences are paired by trial. The learner is
the built-in PPO with its defaults, and no setting was tuned for this page.
"""
_DEMONSTRATIONS = f"""## Demonstrations

A [demonstration](../../docs/training/exploring.md#demonstrations) is a winning episode that you
give with `--demos`. Two teachers imitate demonstrations: `explore`, which trains on the final task
alone, and the default `auto`, which also uses any easier variants. Both also search for winning
episodes by themselves. `none` is plain training.

The task is MiniGrid's {DEMO_TASK}, whose layout changes from episode to episode. A planner that
sees the whole grid makes {DEMOS_IN_A_TRIAL} demonstrations for each trial, by the shortest way to \
the key, the door
and the goal. Evaluation uses other layouts. Each method has {DEMO_TRIALS} trials of at most \
{DEMO_BUDGET:,} steps,
and the steps that replay the demonstrations count.
"""
_DEMONSTRATION_LIMITS = """\
This is one task, chosen because its reward is hard to find, and the demonstrations have no
mistakes. The page does not measure noisy demonstrations or continuous actions.
"""
_TEACHERS = f"""## `promote` and `bandit`

[`promote`](../../docs/training/teaching-methods.md) makes a task one level harder after a win, and
one level easier after a loss. `bandit` picks the tasks whose success rate seems nearest to a half.
Each has {make_auto.TRIALS} trials of at most {make_auto.BUDGET:,} steps. The rows of `none`, `auto`
and `frontier` are the trials of [the default teacher's page](../auto/README.md). `frontier` picks
tasks as `auto` does, but has one agent and does not explore, so it is the closest comparison.

DoorKey-16x16 is a MiniGrid level. `push` and `crane` are in
[`examples/physics_tasks.py`](../../examples/physics_tasks.py). Easier variants help in `push`, and
mislead in `crane`.
"""
_TEACHER_LIMITS = """\
The comparison favours `auto` and `frontier`, whose rules were chosen on these tasks, with other
seeds. `promote` was published for legged robots on terrains, which this page does not have.
`bandit` was published for a language model's prompts, and
[the page on spaces](../spaces/README.md#sorting-digits-by-grpo) measures it on prompts.
"""


def run_teachers() -> None:
    for task in TEACHER_TASKS:
        for teacher in TEACHERS:
            if ROWS.where(part="teachers", task=task, method=teacher):
                continue
            training = jaxcur.train(make_auto.experiment_of(task), teacher, trials=make_auto.TRIALS)
            steps = [run.solved_at for run in training.teachers[teacher]]
            ROWS.add([["teachers", task, teacher, *trial] for trial in enumerate(steps)], WORK)
            print(task, teacher, steps, flush=True)


def run_demonstrations() -> None:
    experiment = jaxcur.load_experiment(DEMO_TASK, total_steps=DEMO_BUDGET)
    for trial in range(DEMO_TRIALS):
        file = WORK / f"demonstrations-{trial}.json"
        file.write_text(json.dumps(doorkey_demonstrations(trial)), encoding="utf-8")
        for method in _DEMO_METHODS:
            if ROWS.where(part="demonstrations", method=method, trial=str(trial)):
                continue
            teacher = method.removesuffix(_WITH_DEMOS)
            demos = None if teacher == method else file
            run = jaxcur.train(experiment, teacher, seed=trial, demos=demos).first
            ROWS.add([["demonstrations", DEMO_TASK, method, trial, run.solved_at]], WORK)
            print(method, trial, run.solved_at, flush=True)


def _millions(rows: list[Row], budget: int) -> np.ndarray:
    """Returns the millions of steps until solved, in the order of the trials, which pairs them."""
    in_order = sorted(rows, key=lambda row: int(row["trial"]))
    return np.array([int(row["solved_at"] or budget) for row in in_order]) / 1e6


def _outcome(rows: list[Row], budget: int) -> list[str]:
    solved = sum(bool(row["solved_at"]) for row in rows)
    mean, interval = mean_and_interval(_millions(rows, budget), (0, budget / 1e6))
    return [f"{solved} of {len(rows)}", with_interval(mean, interval, "{:.2f}".format)]


def _saving(rows: list[Row], rival: list[Row], budget: int) -> tuple[str, str]:
    """Returns a cell with the steps that `rows` save over `rival`, and the verdict on that."""
    gain, interval = paired_gain(_millions(rival, budget), _millions(rows, budget))
    word = verdict(gain, interval, len(rows))
    return f"{with_interval(gain, interval, '{:.2f}'.format)}, {word}", word


def demonstrations_section() -> list[str]:
    trials = {method: ROWS.where(part="demonstrations", method=method) for method in _DEMO_METHODS}
    if any(len(rows) < DEMO_TRIALS for rows in trials.values()):
        return []
    lines = []
    teachers_by_verdict = collections.defaultdict(list)
    for method, rows in trials.items():
        teacher, saving = method.removesuffix(_WITH_DEMOS), ""
        if teacher != method:
            saving, word = _saving(rows, trials[teacher], DEMO_BUDGET)
            teachers_by_verdict[word].append(f"`{teacher}`")
        lines.append([method, *_outcome(rows, DEMO_BUDGET), saving])
    header = ["Method", "Solved", "Mean steps", "Steps that the demonstrations save"]
    table = TextTable("Millions of steps, with and without demonstrations", header, lines)
    effects = {"better": "save steps", "worse": "cost steps", "unclear": "make no clear difference"}
    finding = " ".join(
        f"Under {listed(teachers)}, the demonstrations {effects[word]}."
        for word, teachers in teachers_by_verdict.items()
    )
    return [_DEMONSTRATIONS, markdown(table), paragraph(finding), _DEMONSTRATION_LIMITS]


def teachers_section() -> list[str]:
    lines, budget = [], make_auto.BUDGET
    verdicts: collections.Counter[tuple[str, str, str]] = collections.Counter()
    tasks = [task for task in TEACHER_TASKS if ROWS.where(task=task, method=TEACHERS[-1])]
    for task in tasks:
        rivals = {rival: make_auto.ROWS.where(task=task, teacher=rival) for rival in RIVALS}
        for teacher in TEACHERS:
            rows = ROWS.where(part="teachers", task=task, method=teacher)
            line = [task, teacher, *_outcome(rows, budget)]
            for rival, rival_rows in rivals.items():
                saving, word = _saving(rows, rival_rows, budget)
                verdicts[teacher, rival, word] += 1
                line.append(saving)
            lines.append(line)
        for rival, rows in rivals.items():
            lines.append([task, rival, *_outcome(rows, budget), *[""] * len(RIVALS)])
    if not lines:
        return []
    header = ["Task", "Teacher", "Solved", "Mean steps", *(f"Saved over {x}" for x in RIVALS)]
    table = TextTable("Millions of steps under each teacher", header, lines)
    findings = [
        f"`{teacher}` is clearly faster than `{rival}` on {verdicts[teacher, rival, 'better']} of "
        f"the {len(tasks)} tasks, and clearly slower on {verdicts[teacher, rival, 'worse']}."
        for teacher in TEACHERS
        for rival in ("none", "auto")
    ]
    return [_TEACHERS, markdown(table), paragraph(" ".join(findings)), _TEACHER_LIMITS]


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore", jaxcur.ResultWarning)
    WORK.mkdir(parents=True, exist_ok=True)
    FOLDER.mkdir(exist_ok=True)
    parts = {"demonstrations": run_demonstrations, "teachers": run_teachers}
    if not PAGE_ONLY.value:
        for name in argv[1:] or parts:
            parts[name]()
    text = "\n".join([_INTRO, *demonstrations_section(), *teachers_section()])
    (FOLDER / "README.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
