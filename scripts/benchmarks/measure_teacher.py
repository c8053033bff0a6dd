"""A teacher's own time, beside NumPy's and beside Syllabus's. The latter needs syllabus-rl."""

import itertools
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import jaxcur
from benchmarks.measure import as_newcomer, isolated, rate, use_cores
from benchmarks.time_wide_teacher import BARE_DRAW
from jaxcur.text import TextTable, number

_EPISODES = 4096  # In a timed call, so that it includes the teacher's learning.
_WIDE_ROUNDS = 5
Round = Callable[[int], None]  # Proposes so many tasks, and reports on each.


def _ours(method: str, chances: list[float]) -> Round:
    teacher = jaxcur.Teacher({"task": range(len(chances))}, method)

    def play(batch: int) -> None:
        tasks = teacher.propose(batch)
        teacher.update(tasks, [chances[task["task"]] for task in tasks])

    return play


def _syllabus(chances: list[float]) -> Round:
    """It learns from separate evaluations. Here it gets one for free, and needs no other."""
    from syllabus.curricula import Learnability
    from syllabus.task_space import DiscreteTaskSpace

    class Rates(np.ndarray):
        def __ne__(self, other: Any) -> Any:  # Syllabus 0.7 compares with [], which NumPy refuses.
            return other == [] or super().__ne__(other)

    class Evaluator:
        def evaluate_agent(self, *_: Any, **__: Any) -> tuple[Any, ...]:
            return None, np.array(chances).view(Rates), None, None

    curriculum = Learnability(Evaluator(), DiscreteTaskSpace(len(chances)), sampling="dist")

    def play(batch: int) -> None:
        for task in curriculum.sample(batch):
            curriculum.update_on_episode(chances[task], 1, task, chances[task])

    return play


def microseconds(tasks: int, batch: int) -> list[float]:
    """For an episode: under auto, under learnability, and in Syllabus."""
    use_cores(1)
    chances = np.linspace(0.7, 0, tasks).tolist()

    def timed(play: Round, rounds: int) -> float:
        return 1e6 / rate(lambda: [play(batch) for _ in range(rounds)], rounds * batch)

    ours = [timed(_ours(each, chances), _EPISODES // batch) for each in ("auto", "learnability")]
    return [*ours, timed(_syllabus(chances), 16)]


def cartpole_microseconds() -> float:
    env = gymnasium.make("CartPole-v1")
    env.reset(seed=0)

    def play() -> None:
        for step in range(_EPISODES):
            if any(env.step(step % 2)[2:4]):
                env.reset()

    return 1e6 / rate(play, _EPISODES)


def table() -> TextTable:
    rows = []
    for tasks, batch in itertools.product([100, 100_000], [1, 4096]):
        times = isolated(microseconds, tasks, batch)
        rows.append([f"{tasks:,}", f"{batch:,}", *map(number, [*times, times[1] / times[2]])])
    title = (
        "Microseconds to propose an episode's task and report its score, where a step of CartPole "
        f"takes {isolated(cartpole_microseconds):.1f}"
    )
    header = [
        "Tasks",
        "Batch",
        "auto",
        "learnability",
        "Syllabus's learnability",
        "Our learnability ÷ theirs",
    ]
    return TextTable(title, header, rows)


def _wide_seconds(checkout: str) -> dict[str, float]:
    script = Path(__file__).with_name("time_wide_teacher.py").absolute()
    with as_newcomer(checkout) as options:
        result = subprocess.run([sys.executable, script], check=True, **options)
    return json.loads(result.stdout)


def wide_teacher(earlier: str | None) -> TextTable:
    """Alternates this checkout with any `earlier` one, because a machine's speed drifts."""
    checkouts = ["", str(Path(earlier).absolute())] if earlier else [""]
    rounds = [[_wide_seconds(checkout) for checkout in checkouts] for _ in range(_WIDE_ROUNDS)]
    ours, *others = (
        {call: np.median([run[call] for run in runs]) for call in runs[0]}
        for runs in zip(*rounds, strict=True)
    )
    rows = []
    for call, seconds in ours.items():
        rows.append([call, f"{1000 * seconds:.2f}", f"{seconds / ours[BARE_DRAW]:.1f}"])
        for theirs in others:
            rows[-1] += [f"{1000 * theirs[call]:.2f}", f"{seconds / theirs[call]:.2f}"]
    header = ["Call", "Milliseconds", "× NumPy's draw"]
    if earlier:
        header += [f"Milliseconds in {Path(checkouts[1]).name}", "Ratio"]
    return TextTable("The default teacher on 4,096 tasks with 12 Spreads", header, rows)
