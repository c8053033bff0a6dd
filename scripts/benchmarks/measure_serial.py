"""What does not get faster with more cores: the driver, the rest of Python, and start-up."""

import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jaxcur
from benchmarks.measure import as_newcomer, use_cores
from jaxcur.parallel import workers
from jaxcur.search.execution import scheduler
from jaxcur.search.execution.jobs import Job, JobResult
from jaxcur.search.planning import Planner
from jaxcur.search.space import Run
from jaxcur.xla.device import DeviceChoice

_SAMPLES_A_SECOND = 200


class Shares(NamedTuple):
    seconds: float
    driver: float  # Of the seconds.


def _warmed(source: str) -> jaxcur.Experiment:
    """Returns the experiment, with its loops compiled."""
    experiment = jaxcur.load_experiment(source, transfer="layerwise")
    with mock.patch.object(scheduler, "_FEW_STEPS", 0):
        jaxcur.exhaust(experiment.replace(max_length=1))
    return experiment


def on_threads(source: str, cores: int) -> Shares:
    use_cores(cores)
    experiment = _warmed(source)
    started, driver = time.perf_counter(), time.thread_time()
    jaxcur.exhaust(experiment)
    seconds, driver = time.perf_counter() - started, time.thread_time() - driver
    return Shares(seconds, driver / seconds)


def lock_seconds(source: str) -> float:
    """Samples how long any thread holds the interpreter's lock. py-spy needs a core of its own."""
    evaluator = jaxcur.Evaluator(_warmed(source), workers=1)
    command = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--format=raw"]
    with tempfile.NamedTemporaryFile("r") as file:
        command += f"--rate={_SAMPLES_A_SECOND}", f"--output={file.name}", f"--pid={os.getpid()}"
        with subprocess.Popen(command, stdout=subprocess.PIPE) as profiler:
            if not profiler.stdout.readline():
                raise SystemExit("py-spy cannot attach to this process")
            jaxcur.exhaust(evaluator)
            profiler.send_signal(signal.SIGINT)
            profiler.communicate()
        return sum(int(stack.split()[-1]) for stack in file) / _SAMPLES_A_SECOND


def on_dask(source: str, cores: int) -> Shares:
    """The driver's share includes Dask's scheduler, which is in its process."""
    import distributed

    use_cores(cores)
    experiment = jaxcur.load_experiment(source, transfer="layerwise")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(n_workers=cores, scheduler_port=0, **options) as client:
        with mock.patch.object(scheduler, "_FEW_STEPS", 0):
            jaxcur.exhaust(jaxcur.Evaluator(experiment.replace(max_length=2), client=client))
        started, driver = time.perf_counter(), time.process_time()
        jaxcur.exhaust(jaxcur.Evaluator(experiment, client=client))
        seconds, driver = time.perf_counter() - started, time.process_time() - driver
    return Shares(seconds, driver / seconds)


class _Idle(workers.Workers):
    """Workers that return an empty result for each job at once, so only scheduling is timed."""

    # For workers in other processes, the scheduler wraps a job in two `functools.partial`s,
    # from which `call` can read the job. Workers in its own process would get a closure.
    shares_process = False

    def call(self, work: Any) -> futures.Future[Any]:
        job = work.args[0].keywords["job"]
        agents = dict.fromkeys(job.send_back)
        future: futures.Future[JobResult] = futures.Future()
        future.set_result(JobResult(blocks={}, agents=agents, expensive={}, steps=0, error=None))
        return future


def scheduler_cost(count: int) -> tuple[int, float]:
    """Returns the jobs and seconds of scheduling so many curricula for 64 idle workers."""
    experiment = jaxcur.load_experiment("gridworld-12", max_length=7)
    planner = Planner(experiment)
    space = planner.space
    curricula, trials = itertools.islice(space.curricula(), 1, count + 1), range(10)
    idle = _Idle(experiment, 64, DeviceChoice(wants_card=False, reason="as asked"))
    template = Job((), {}, frozenset(), curves=False, expensive=0)
    jobs, seconds = 0, 0.0
    while window := list(itertools.islice(curricula, 4096)):
        names = (each for c in window for each in (c, (*c, experiment.final)))
        runs = [Run(trials, tuple(map(space.stage, each))) for each in names]
        started = time.perf_counter()
        tree = scheduler.RunTree(runs, lambda run: None)
        outcomes = scheduler.train_tree(
            tree,
            idle,
            planner,
            most_runs=128,
            most_jobs=64,
            template=template,
            send_back=lambda run: False,
        )
        jobs += sum(1 for _ in outcomes)
        seconds += time.perf_counter() - started
    return jobs, seconds


def start_up(checkout: str = "") -> list[float]:
    """Returns the seconds of a new file's first search, of its second, and of importing JAX."""
    search = ["-m", "jaxcur", "search", "experiment.toml"]
    commands, seconds = [["-m", "jaxcur", "init"], search, search, ["-c", "import jax"]], []
    with as_newcomer(checkout) as options:
        for command in commands:
            started = time.perf_counter()
            subprocess.run([sys.executable, *command], check=True, **options)
            seconds.append(time.perf_counter() - started)
    return seconds[1:]
