"""Checks and times training on a GPU, beside all cores of the same machine.

Without a GPU, `gpu_agreement` checks the same loops under `vmap` on the CPU. The other parts need
one. Each row is also printed to standard error as it comes, so a run that is cut off keeps it.
"""

import functools
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any
from unittest import mock

import numpy as np

import jaxcur
from benchmarks import measure_ppo
from benchmarks.measure import isolated
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.experiments.provenance import environment
from jaxcur.learners.ppo.learner import ACCELERATOR_WIDTH
from jaxcur.learners.sarsa import engines
from jaxcur.search.planning import Planner
from jaxcur.search.studies.exhaustive import device_to_exhaust
from jaxcur.stats import mean_and_interval
from jaxcur.text import TextTable, with_interval
from jaxcur.xla.device import full_precision, has_accelerator, is_accelerator

Row = list[str]
_PAIRED_TRIALS = 2000
# Each loop under `vmap`, by its label: an experiment and an engine.
_LOOPS = {
    "Tabulated, small: gridworld-12": ("gridworld-12", "small"),
    "Tabulated, small: blockdude-18": ("blockdude-18", "small"),
    "Tabulated, large: gridworld-12": ("gridworld-12", "large"),
    "Direct: gridworld-12": ("gridworld-12", "direct"),
    "In steps: gridworld-12": ("gridworld-12", "steps"),
}
_ROBOT, _ROBOT_STEPS = "brax/hopper", 15_000_000


def _shown(row: Row) -> Row:
    print(*row, sep=" | ", file=sys.stderr, flush=True)
    return row


def _table(title: str, header: Row, rows: Iterable[Row]) -> TextTable:
    return TextTable(f"{title}, on {environment()['devices']}", header, list(map(_shown, rows)))


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _sarsa(source: str, engine: str, *, vmapped: bool) -> jaxcur.Experiment:
    base = jaxcur.load_experiment(source, transfer="layerwise", trials=_PAIRED_TRIALS)
    tasks = [
        task.in_steps(10 * task.episodes) if engine == "steps" else task for task in base.tasks
    ]
    own = "direct" if engine == "direct" else "auto"
    learner = jaxcur.Sarsa(tasks, base.agent, transfer="layerwise", engine=own, vmapped=vmapped)
    return base.replace(tasks=tasks, learner=learner)


def _returns(experiment: jaxcur.Experiment, curricula: list[tuple[str, ...]]) -> np.ndarray:
    """Returns [curricula, trials, episodes] in the final task."""
    with jaxcur.Evaluator(experiment) as evaluator:
        return np.array([result.returns for result in evaluator.evaluate(curricula)])


def _agreement(source: str, engine: str) -> Row:
    largest = 0 if engine == "large" else engines.MAX_STATE_SPACE
    with mock.patch.object(engines, "MAX_STATE_SPACE", largest):
        vmapped, plain = (_sarsa(source, engine, vmapped=each) for each in (True, False))
        curricula = [(), vmapped.sources[-1:], (vmapped.sources[0], vmapped.sources[-2])]
        there, here = _returns(vmapped, curricula), _returns(plain, curricula)
        (alone,) = _returns(vmapped, curricula[-1:])
    # A trial's curricula have the same random numbers, so a trial is the independent unit.
    difference = with_interval(*mean_and_interval((there - here).mean(axis=(0, 2), dtype=float)))
    same_as_cpu, same_alone = (there == here).all(axis=2), (there[-1] == alone).all(axis=1)
    return [f"{same_as_cpu.mean():.1%}", f"{here.mean():.1f}", difference, f"{same_alone.sum():,}"]


def agreement() -> TextTable:
    # Nothing is timed, so with a card the loops compile side by side.
    with futures.ThreadPoolExecutor(len(_LOOPS) if has_accelerator() else 1) as pool:
        rows = pool.map(lambda label: [label, *isolated(_agreement, *_LOOPS[label])], _LOOPS)
        return _table(
            f"Sarsa(λ) under vmap against the CPU's loop: {_PAIRED_TRIALS:,} paired trials of "
            "three curricula",
            [
                "Engine",
                "Runs identical to the CPU's",
                "The CPU's mean return",
                "Under vmap, minus that (95% interval)",
                "Trials identical alone and in the batch",
            ],
            rows,
        )


def tables() -> TextTable:
    def rows() -> Iterator[Row]:
        for device in ("gpu", "cpu"):
            for run in ("first", "again"):
                with tempfile.TemporaryDirectory() as folder:
                    started = time.perf_counter()
                    studies = jaxcur.reproduce(out=folder, device=device)
                whole, own = time.perf_counter() - started, sum(each.seconds for each in studies)
                yield [device, run, f"{own:.1f}", f"{whole:.1f}"]

    header = ["Device", "Run in one process", "The tables", "With the figures and the report"]
    return _table("Seconds for jaxcur.reproduce under subset, with 10 trials", header, rows())


def _exhaust(experiment: jaxcur.Experiment, device: str) -> None:
    with jaxcur.Evaluator(experiment, device=device) as evaluator:
        jaxcur.exhaust(evaluator)


def _on_both(work: Callable[[str], object], *, cpu_runs: int = 2) -> Row:
    """Returns the first and second time on the card, the last on the CPU, and their ratio."""
    first, card = (_seconds(functools.partial(work, "gpu")) for _ in range(2))
    cpu = [_seconds(functools.partial(work, "cpu")) for _ in range(cpu_runs)][-1]
    return [f"{first:.1f}", f"{card:.1f}", f"{cpu:.1f}", f"{card / cpu:.2f}"]


_ON_BOTH = ["GPU, first run", "GPU, again", "All cores", "GPU ÷ cores"]


def _exhausted(label: str, experiment: jaxcur.Experiment, cpu_runs: int = 2) -> Row:
    choice = device_to_exhaust(experiment, "auto")
    times = _on_both(functools.partial(_exhaust, experiment), cpu_runs=cpu_runs)
    return [label, f"{choice.agents:,}", choice.name, *times]


def layerwise() -> TextTable:
    def rows() -> Iterator[Row]:
        for name in PAPER_SIZED:
            experiment = jaxcur.load_experiment(name, transfer="layerwise", trials=100)
            # The CPU's kernels do not depend on the trials, so a few trials compile them.
            _exhaust(experiment.replace(trials=2), "cpu")
            yield _exhausted(name, experiment, cpu_runs=1)

    header = ["Experiment", "Agents", "The rule's device", *_ON_BOTH]
    return _table("Seconds for exhaust under layerwise, with 100 trials", header, rows())


def _train(trials: int, device: str) -> None:
    options = {"total_steps": 500_000, "keep_going": True, "trials": trials, "device": device}
    jaxcur.train("gymnax/Acrobot-v1", "none", **options)


def rule() -> TextTable:
    def rows() -> Iterator[Row]:
        grid = jaxcur.load_experiment("gridworld-12", transfer="layerwise")
        direct = jaxcur.Sarsa(grid.tasks, grid.agent, transfer="layerwise", engine="direct")
        for trials in (10, 100):
            experiment = grid.replace(learner=direct, max_length=2, trials=trials)
            yield _exhausted("exhaust, direct engine", experiment)
        for trials in (1, 32):
            label = "train, PPO on gymnax's Acrobot for 500,000 steps"
            yield [label, str(trials), "", *_on_both(functools.partial(_train, trials), cpu_runs=1)]

    header = ["Work", "Agents", "The rule's device", *_ON_BOTH]
    return _table("Seconds near the rule's thresholds", header, rows())


def _ppo_equal_alone() -> str:
    levels = {"empty": "Empty-5x5", "lava": "LavaGapS5", "door": "DoorKey-5x5"}
    tasks = [
        jaxcur.Task(name, jaxcur.MiniGrid.create(level, levels=50), steps=4096)
        for name, level in levels.items()
    ]
    learner = jaxcur.PPO(tasks, batch_size=ACCELERATOR_WIDTH if is_accelerator() else 2)
    experiment = jaxcur.Experiment(tasks, "door", trials=3, learner=learner)
    curricula = list(Planner(experiment).space.curricula())
    with warnings.catch_warnings(action="ignore"):
        together = _returns(experiment, curricula)
        alone = np.concatenate([_returns(experiment, [each]) for each in curricula])
    return f"{(together == alone).all(axis=(1, 2)).sum()} of {len(curricula)}"


def ppo() -> TextTable:
    def rows() -> Iterator[Row]:
        yield ["Curricula identical alone and in a batch", _ppo_equal_alone()]
        agent, width = {"kind": "ppo", "shared": False}, ACCELERATOR_WIDTH
        with full_precision():  # As in any experiment. rejax has JAX's default, which is faster.
            ours = measure_ppo.learner_speed(agent, 16, width)
        yield [f"jaxcur, {width} agents: steps/s", f"{ours:,.0f}"]
        yield [f"rejax, {width} agents: steps/s", f"{measure_ppo.rejax_speed(width):,.0f}"]

    return _table("PPO on MiniGrid", ["Check", "Result"], rows())


def robot() -> TextTable:
    started, rows = time.perf_counter(), []

    def note(entry: dict[str, Any]) -> None:
        if entry["kind"] == "evaluation":
            figures = entry["steps"], time.perf_counter() - started, entry["return"]
            rows.append(_shown([f"{figure:,.0f}" for figure in figures]))

    jaxcur.train(_ROBOT, total_steps=_ROBOT_STEPS, keep_going=True, on_log=note)
    title = f"jaxcur.train on {_ROBOT} with its defaults, on {environment()['devices']}"
    return TextTable(title, ["Steps", "Seconds, with compiling", "Mean return"], rows)


PARTS = {f"gpu_{part.__name__}": part for part in (agreement, tables, layerwise, rule, ppo, robot)}
