"""Writes the page of results/published from its trials, and from those of results/auto."""

from collections.abc import Sequence

import numpy as np
from make_auto import ROWS as AUTO_ROWS
from make_auto import steps_cell
from trial_rows import TrialRows

from jaxcur.stats import mean_and_interval, paired_gain, verdict
from jaxcur.text import TextTable, markdown, with_interval

_PUBLISHED = {
    "One gate": "SPDL 9.02, ALP-GMM 5.24, the target alone 2.47, uniform 1.34",
    "Two gates": "CURROT about 6.1 to 6.4",
    "Maze": "CURROT about 0.80 to 0.96",
}
_INTRO = """# The field's own benchmarks

This page runs `jaxcur train` on benchmarks from papers on curriculum learning, and sets the scores
beside the published ones. `python scripts/make_published.py` writes the page, and
[`trials.csv`](trials.csv) has every trial.

A [teacher](../../docs/training/teaching-methods.md) picks the task of each training episode. `auto`
is the default teacher. `none` trains only on the *target*: the task, or the distribution of tasks,
on which the agent is scored. The teachers and the built-in PPO have their default settings, except
for each benchmark's own discount. Higher scores are better, and brackets are 95% intervals.

## Two point-mass tasks and a maze

| Benchmark | The task | Steps | The score |
|---|---|---|---|
| [One gate](../../examples/published/point_mass.py) | Pass a narrow gate in a wall, while the \
reward leads into the wall. | 2,048,000 | The discounted return. |
| [Two gates](../../examples/published/point_mass.py) | The same, with the gate far to the left or \
far to the right. | 819,200 | The discounted return. |
| [Maze](../../examples/published/maze.py) | Reach a goal to within 0.05. Seven goals in ten are \
impossible. | 4,000,000 | The share of the possible goals that are reached. |
"""
_DIFFERENCES = """
**The comparison with the published figures is loose**, for these reasons:

- The environments are jaxcur's own JAX versions, written from the authors' settings.
- The learners differ. jaxcur uses its PPO everywhere, which is
  [shown each episode's task](../../docs/training/auto.md#the-agent-is-shown-its-task). The
  papers use another implementation of PPO on the gates, and SAC on the maze.
- The score here is that of each run's best checkpoint, on new episodes. The papers score the last
  checkpoint.
- `auto` and PPO's `bound_weight` were developed on these benchmarks, with other seeds. The two
  gates' seeds are not quite held out: they were also run before one part of
  [the race's rule](../../docs/training/auto.md#the-rule) was chosen, with the same mean of 7.9.
- The rival teachers were not tuned here, and
  [differ](../../docs/training/teaching-methods.md#differences-from-the-published-methods) from
  their authors' versions. jaxcur's `currot` cannot run where the target is a distribution,
  so its cells are empty there.

The published figures for one gate are from Table 1 of Klink and others, *Self-Paced Deep
Reinforcement Learning* (SPDL, 2020), over 20 seeds. The figures of CURROT (Klink and others, 2022)
are read by eye from the plots in its repository.

## Two robots in MuJoCo

| Benchmark | The task | The score |
|---|---|---|
| [FetchPush](../../examples/published/fetch_push.py) | Push a block to a goal, with a sparse \
reward. | The share of 200 episodes that end with the block at the goal. |
| [Hopper](../../examples/published/hopper.py) | Hop for 500 steps, with masses, dampings and \
friction from 0.05 to 1.95 times their defaults. | The return, with newly drawn physics. |
"""
_ROBOT_NOTES = """
**These budgets are small**: about nine minutes a trial on one core for FetchPush, and one for
Hopper. Hopper's agents are far from trained, so its row says little.

- On FetchPush, the agent under either teacher sees only the offsets from the gripper to the block
  and from the block to the goal. An easier variant has a nearer block, a shorter and straighter
  push, a wider tolerance, or an episode that ends soon after the block arrives. These variants
  were chosen on another seed. The early end matters: without it, `auto` makes little progress in
  450,000 steps. In about one episode in twenty the block starts at the goal, so an agent that does
  nothing scores about 0.05.
- Hindsight experience replay does better on FetchPush, and needs no easier variants. With it, the
  off-policy learner TQC reaches 90% in 0.2 million steps (RL Baselines3 Zoo's logs, one seed). We
  know of no published result for PPO.
- DORAEMON (Tiboni and others, 2024) trains SAC on this Hopper for 15 million steps, and calls a
  return of 1,600 a success. Here `none` is plain domain randomisation, and `auto` races that
  against an agent whose teacher picks the physics.

## Eight small tasks

These tasks are jaxcur's own, in [`examples/physics_tasks.py`](../../examples/physics_tasks.py).
Easier variants help in some of them, and mislead in `shop` and `crane`. The measure is the steps
until the task is [solved](../../docs/training/teachers.md#when-a-run-is-solved), so less is better.
The budget is 1.5 million steps, and an unsolved trial counts as the whole budget. An empty cell has
not been run or, for `currot`, has a target that is a distribution.

The columns of `auto` and `none` are from [the default teacher's page](../auto/README.md). `auto`
was developed on these tasks, with other seeds, and its rivals were not.
"""


def _column(rows: TrialRows, name: str, benchmark: str, teacher: str) -> np.ndarray:
    own = rows.where(benchmark=benchmark, teacher=teacher)
    return np.array([float(row[name]) for row in sorted(own, key=lambda row: int(row["trial"]))])


def _mean(rows: TrialRows, benchmark: str, teacher: str) -> str:
    scores = _column(rows, "score", benchmark, teacher)
    return with_interval(*mean_and_interval(scores)) if len(scores) > 1 else ""


def _gain(first: np.ndarray, second: np.ndarray) -> str:
    if not len(first) == len(second) > 1:
        return ""
    gain = paired_gain(first, second)
    return f"{with_interval(*gain)}, {verdict(*gain, len(first))}"


def _scores(rows: TrialRows, teachers: Sequence[str]) -> str:
    cells = [
        [teacher, *(_mean(rows, name, teacher) for name in _PUBLISHED)] for teacher in teachers
    ]
    own = [_column(rows, "score", name, "auto") for name in _PUBLISHED]
    cells.insert(1, ["auto's worst trial", *(f"{min(each, default=np.nan):.3g}" for each in own)])
    cells.append(["Published", *_PUBLISHED.values()])
    table = markdown(TextTable("Mean score of ten trials", ["Teacher", *_PUBLISHED], cells))
    shorter = ("One gate, a tenth of the steps", "Maze, half of the steps")
    lines = [f"- {name}: {mean}\n" for name in shorter if (mean := _mean(rows, name, "auto"))]
    return f"{table}\nWith smaller budgets, `auto` scores:\n\n{''.join(lines)}"


def _robots(rows: TrialRows) -> str:
    cells = []
    for name in ("FetchPush", "Hopper"):
        auto, none = (_column(rows, "score", name, teacher) for teacher in ("auto", "none"))
        steps = f"{_column(rows, 'steps', name, 'none').max(initial=0):,.0f}"
        means = (_mean(rows, name, teacher) for teacher in ("auto", "none"))
        cells.append([name, steps, *means, _gain(auto, none)])
    header = ["Benchmark", "Steps", "auto", "none", "Paired gain of auto"]
    table = markdown(TextTable("Mean score of five trials", header, cells))
    history = (_column(rows, "score", name, "none") for name in ("Hopper", "Hopper, no history"))
    if not (gain := _gain(*history)):
        return table
    return (
        f"{table}\nHopper's policy sees its last five steps. Under `none`, the paired gain in"
        f"\nreturn from that [`history`](../../docs/reference/ppo.md#history) is {gain}.\n"
    )


def _small_tasks(rows: TrialRows, teachers: Sequence[str], tasks: Sequence[str]) -> str:
    def cell(task: str, teacher: str) -> str:
        own = rows.where(benchmark=task, teacher=teacher)
        return steps_cell(own or AUTO_ROWS.where(task=task, teacher=teacher))

    teachers = [each for each in teachers if any(cell(task, each) for task in tasks)]
    cells = [[task, *(cell(task, teacher) for teacher in teachers)] for task in tasks]
    title = "Median millions of steps until solved, with the trials solved if not all ten"
    return markdown(TextTable(title, ["Task", *teachers], cells))


def write_page(rows: TrialRows, teachers: Sequence[str], small_tasks: Sequence[str]) -> None:
    parts = [
        *(_INTRO, _scores(rows, teachers) + _DIFFERENCES),
        *(_robots(rows) + _ROBOT_NOTES, _small_tasks(rows, teachers, small_tasks)),
    ]
    (rows.path.parent / "README.md").write_text("\n".join(parts), encoding="utf-8")
