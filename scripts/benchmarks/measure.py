"""The benchmark's measurements. Each runs in a new process, for its own compile time and memory."""

import compileall
import contextlib
import dataclasses
import functools
import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy_sarsa import NumpySarsa, World, table_world

import jaxcur
from jaxcur.learners.session import trial_seeds
from jaxcur.search.algorithms.searches import run_search, search_named
from jaxcur.search.planning import Planner

# The command, which prints its own peak memory as it ends.
REPORTING_JAXCUR = """
import atexit, runpy, sys
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
runpy.run_module("jaxcur", run_name="__main__")
"""


class Speed(NamedTuple):
    steps_per_second: float
    compile_seconds: float
    megabytes: float


class Whole(NamedTuple):
    curricula: int
    steps: int
    seconds: float
    megabytes: float


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function in a new process."""
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _print_aside) as pool:
        return pool.submit(function, *arguments).result()


def _print_aside() -> None:
    """Keeps what libraries print out of the standard output, which is for the tables."""
    sys.stdout = sys.stderr


def use_cores(count: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def rate(work: Callable[[], object], count: int) -> float:
    """Returns `count` for each second of the median call after the first."""
    work()
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < 2:
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return count / float(np.median(seconds))


def one_task(source: str, name: str) -> jaxcur.Experiment:
    """Returns a task of an experiment, or with the source "large" one of two generated tasks."""
    if source != "large":
        experiment = jaxcur.load_experiment(source)
        return experiment.replace(tasks=[experiment.by_name[name]], final=name, max_length=0)
    if name == "gridworld":
        rows = ["." * 99 + "T", *["." * 49 + "F" + "." * 50, *["." * 100] * 6] * 14, "A" + "." * 99]
        domain: Any = jaxcur.GridWorld.from_map("\n".join(rows))
    else:
        rows = [*["#" + "." * 15 + "#"] * 5, "#>.B.B.B.......E#", "#" * 17]
        domain = jaxcur.BlockDude.from_map("\n".join(rows))
    return jaxcur.Experiment([jaxcur.Task(name, domain, 200, 400)], name)


def count_states(source: str, name: str) -> int | None:
    listing = one_task(source, name).tasks[0].listing
    return len(listing) if listing else None


def step_speed(source: str, name: str, engine: str, layers: int) -> Speed:
    """Times whole calls to the learner on one core, and counts only learning steps."""
    use_cores(1)
    single = one_task(source, name)
    (task,) = single.tasks
    earlier = [dataclasses.replace(task, name=f"copy {n}", episodes=1) for n in range(1, layers)]
    experiment = single.replace(tasks=[*earlier, task])
    train = _numpy_run(experiment) if engine == "numpy" else _engine_run(experiment, engine)
    started = time.perf_counter()
    train()
    first, rates, seconds = time.perf_counter() - started, [], []
    while len(rates) < 3 or sum(seconds) < 1.5:
        started = time.perf_counter()
        steps = train()
        seconds.append(time.perf_counter() - started)
        rates.append(steps / seconds[-1])
    compiling = 0 if engine == "numpy" else max(0, first - float(np.median(seconds)))
    return Speed(float(np.median(rates)), compiling, peak_megabytes())


def peak_megabytes(status: str = "") -> float:
    """From a process's status, by default this one's. `ru_maxrss` would count the parent's size."""
    status = status or Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def _engine_run(experiment: jaxcur.Experiment, engine: str) -> Callable[[], int]:
    learner = jaxcur.Sarsa(experiment.tasks, experiment.agent, engine=engine)
    trials, agents = range(min(160, learner.job_size)), None
    for task in experiment.tasks:
        seeds = trial_seeds(0, task.name, trials)
        agents = learner.carry(agents, task) if agents else learner.start(task, seeds)

    def train() -> int:
        return int(
            learner.train([agents], task, seeds, Planner(experiment).evaluation_in_episodes(task))[
                0
            ][1].actions.sum()
        )

    return train


def _numpy_run(experiment: jaxcur.Experiment) -> Callable[[], int]:
    *earlier, task = experiment.tasks
    short = dataclasses.replace(task, episodes=max(1, 4000 // task.max_steps))

    def train() -> int:
        learner = NumpySarsa(experiment, 0, table_world if task.transitions else _car_world)
        for each in earlier:
            learner.enter(each)
        return sum(learner.train(short)[1])

    return train


def _car_world(task: jaxcur.Task) -> World:
    """MountainCar in plain Python, so that the baseline pays for no calls into JAX."""
    power, gravity, goal = map(float, dataclasses.astuple(task.domain))

    def step(stream: Any, t: int, state: Any, action: int) -> tuple[Any, float, bool]:
        x, v = state
        v = min(max(v + (action - 1) * power - math.cos(3 * x) * gravity, -0.07), 0.07)
        x = min(max(x + v, -1.2), 0.6)
        return (x, max(v, 0) if x == -1.2 else v), -1.0, x >= goal and v >= 0

    return World(lambda stream: (-0.6 + 0.2 * int(stream) / 2**32, 0.0), step, np.array)


def whole_exhaust(cores: int, *arguments: str, checkout: str = "") -> Whole:
    """Times `jaxcur exhaust` from outside, with an empty compilation cache."""
    use_cores(cores)
    command = [sys.executable, "-c", REPORTING_JAXCUR, "exhaust", "--transfer=layerwise", "--json"]
    with as_newcomer(checkout) as options:
        started = time.perf_counter()
        result = subprocess.run([*command, *arguments], check=True, **options)
        seconds = time.perf_counter() - started
    record = json.loads(result.stdout)
    return Whole(record["curricula"], record["steps"], seconds, peak_megabytes(result.stderr))


@contextlib.contextmanager
def as_newcomer(checkout: str = "") -> Iterator[dict[str, Any]]:
    """Yields `subprocess.run`'s options for an empty folder and cache, and any other checkout."""
    with tempfile.TemporaryDirectory() as folder:
        modules = checkout or str(Path(jaxcur.__file__).parents[1])
        # pip does this on installing. A checkout has no bytecode under PYTHONDONTWRITEBYTECODE.
        compileall.compile_dir(Path(modules, "jaxcur"), quiet=1)
        variables = os.environ | {"XDG_CACHE_HOME": folder, "PYTHONPATH": modules}
        variables.pop("JAX_COMPILATION_CACHE_DIR", None)
        yield {"cwd": folder, "env": variables, "capture_output": True, "text": True}


def surrogate_overhead() -> tuple[float, float]:
    """Returns the seconds spent choosing and evaluating, on 40 tasks at length 10."""
    base = jaxcur.load_experiment("gridworld-12")
    *sources, final = base.tasks
    tasks = [dataclasses.replace(sources[n % 12], name=f"task {n}") for n in range(40)]
    evaluator = jaxcur.Evaluator(
        base.replace(tasks=[*tasks, final], max_length=10, transfer="layerwise")
    )
    evaluator.values([[task.name] for task in tasks], "regret")  # Compiles.
    problem, spent = evaluator.problem("regret", budget=300), []

    @functools.wraps(problem.evaluate)
    def timed(curricula: Any, evaluate: Any = problem.evaluate) -> list[float]:
        started = time.perf_counter()
        try:
            return evaluate(curricula)
        finally:
            spent.append(time.perf_counter() - started)

    problem.evaluate = timed  # type: ignore[method-assign]
    search, started = search_named("surrogate"), time.perf_counter()
    run_search(search, problem)
    return time.perf_counter() - started - sum(spent), sum(spent)
