"""Runs the benchmarks of examples/published, and writes results/published.

It takes about three hours on one core, and goes on from the rows of trials.csv. Arguments choose
among the benchmarks, so several processes can each take some. The robots need the extras `mujoco`
and `robotics`. Run `make_auto.py` first: it has the default's rows of the eight small tasks.
"""

import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from absl import app, flags, logging
from pages import PAGE_ONLY
from published_page import write_page
from trial_rows import TrialRows

import jaxcur

ROOT = Path(__file__).parent.parent
sys.path += [str(ROOT / "examples"), str(ROOT / "examples" / "published")]
import physics_tasks  # noqa: E402

FOLDER, WORK = ROOT / "results" / "published", Path("runs", "published")
ROWS = TrialRows(
    FOLDER / "trials.csv",
    ["benchmark", "teacher", "trial", "steps", "score", "solved_at", "winner", "seconds"],
)
TEACHERS = ("auto", "none", "uniform", "alp_gmm", "currot", "doraemon")
TRIALS, ROBOT_TRIALS = 10, 5
_ONLY = flags.DEFINE_list("teachers", None, "Runs only these.")


class Benchmark(NamedTuple):
    """Both functions take the example's module, which is imported only when it is run."""

    example: str
    experiment: Callable[[Any], jaxcur.Experiment]
    score: Callable[[Any, Any], float]  # Its second argument is what `train` has returned.
    teachers: tuple[str, ...] = TEACHERS
    trials: int = TRIALS


def _gates_score(example: Any, training: Any) -> float:
    return example.discounted_return(training.policy(), example.SIDES)


def _maze_score(example: Any, training: Any) -> float:
    return example.share_reached(training.policy())


BENCHMARKS = {
    "One gate": Benchmark(
        "point_mass",
        lambda example: example.one_gate(),
        lambda example, training: example.discounted_return(training.policy()),
    ),
    "Two gates": Benchmark("point_mass", lambda example: example.two_gates(), _gates_score),
    "Maze": Benchmark("maze", lambda example: example.experiment(), _maze_score),
    "One gate, a tenth of the steps": Benchmark(
        "point_mass",
        lambda example: example.one_gate(204_800),
        lambda example, training: example.discounted_return(training.policy()),
        teachers=("auto",),
    ),
    "Maze, half of the steps": Benchmark(
        "maze", lambda example: example.experiment(2_000_000), _maze_score, teachers=("auto",)
    ),
    "FetchPush": Benchmark(
        "fetch_push",
        lambda example: example.experiment(),
        lambda example, training: example.success_rate(training.policy()),
        teachers=("auto", "none"),
        trials=ROBOT_TRIALS,
    ),
    "Hopper": Benchmark(
        "hopper",
        lambda example: example.experiment(),
        lambda example, training: training.first.final_return,
        teachers=("auto", "none"),
        trials=ROBOT_TRIALS,
    ),
    "Hopper, no history": Benchmark(
        "hopper",
        lambda example: example.experiment(history=0),
        lambda example, training: training.first.final_return,
        teachers=("none",),
        trials=ROBOT_TRIALS,
    ),
}


def _applies(teacher: str, experiment: jaxcur.Experiment) -> bool:
    is_chosen = _ONLY.value is None or teacher in _ONLY.value
    return is_chosen and (teacher != "currot" or experiment.family.family.target.is_one_task)


def _add(row: list[object]) -> None:
    ROWS.add([row], WORK)
    print(*row, flush=True)


def run_benchmark(name: str) -> None:
    benchmark = BENCHMARKS[name]
    example = importlib.import_module(benchmark.example)
    experiment = benchmark.experiment(example)
    for teacher in (each for each in benchmark.teachers if _applies(each, experiment)):
        for trial in range(benchmark.trials):
            if ROWS.where(benchmark=name, teacher=teacher, trial=str(trial)):
                continue
            started = time.perf_counter()
            training = jaxcur.train(experiment, teacher, seed=trial, workers=1, keep_going=True)
            seconds, run = round(time.perf_counter() - started, 1), training.first
            score = round(benchmark.score(example, training), 4)
            _add([name, teacher, trial, run.steps, score, run.solved_at, run.winner, seconds])


def run_small_task(name: str) -> None:
    experiment = physics_tasks.experiment(name)
    for teacher in TEACHERS[2:]:
        if _applies(teacher, experiment) and not ROWS.where(benchmark=name, teacher=teacher):
            runs = jaxcur.train(experiment, teacher, trials=TRIALS).teachers[teacher]
            rows = [
                [name, teacher, trial, x.steps, round(x.final_return, 4), x.solved_at, x.winner, ""]
                for trial, x in enumerate(runs)
            ]
            ROWS.add(rows, WORK)
            print(name, teacher, [run.solved_at for run in runs], flush=True)


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    WORK.mkdir(parents=True, exist_ok=True)
    FOLDER.mkdir(exist_ok=True)
    if not PAGE_ONLY.value:
        for name in argv[1:] or [*BENCHMARKS, *physics_tasks.PROBLEMS]:
            (run_benchmark if name in BENCHMARKS else run_small_task)(name)
    write_page(ROWS, TEACHERS, list(physics_tasks.PROBLEMS))


if __name__ == "__main__":
    app.run(main)
