"""The cost of `jaxcur train`: as a whole command, and for a step as the family or the run grows."""

import dataclasses
import functools
import itertools
import math
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxcur
from benchmarks import measure_ppo
from benchmarks.measure import as_newcomer, isolated, peak_megabytes, use_cores
from jaxcur.exploration.exploration import Exploration
from jaxcur.learners.ppo.session import PpoSession
from jaxcur.text import TextTable
from jaxcur.training.loop import TrainingLoop
from jaxcur.training.settings import LoopSettings, for_training
from jaxcur.training.team import Team

LEVEL, STEPS = "BlockedUnlockPickup", 2**19
_PPO = {"kind": "ppo"}
_LEARNING = "Learning alone"
_SECONDS_FOR_A_CASE = 45  # A round of a second or two is too noisy to tell 80% from 90%.
# This teacher picks tasks as `auto` does, but trains one agent and does not explore.
_TEACHER = "frontier"
_LINKS = [f"link_{name}_{n}" for name in ("length", "mass", "com_pos") for n in (1, 2)]
ACROBOT_SPREADS = {
    name: {"low": 0.8, "high": 1.25, "scale": True}
    for name in (*_LINKS, "link_moi", "max_vel_1", "max_vel_2", "dt", "available_torque")
} | {"torque_noise_max": {"low": 0.0, "high": 0.2}}
_PENDULUM = Path(__file__).parents[2] / "results" / "spaces" / "pendulum.toml"


def _plain_speed() -> float:
    """The final task alone, with no teacher, evaluation, log or checkpoint."""
    return measure_ppo.learner_speed(_PPO, 32, domain=jaxcur.MiniGrid.create(LEVEL))


def taught_speed(more_tasks: int, steps: int, trials: int) -> tuple[int, float, float, float]:
    """Returns the tasks, the steps a second of a whole call and of plain PPO, and the peak MB."""
    use_cores(1)
    final = jaxcur.load_experiment(LEVEL).family.final
    limits = [final.max_steps + n for n in range(more_tasks - 1, 0, -1)]
    easier = dict(final.easier or {}) | ({"max_steps": limits} if limits else {})
    tasks = [dataclasses.replace(final, easier=easier, steps=steps)]

    def train(total: int, trials: int) -> tuple[int, float]:
        options = {"total_steps": total, "metrics": {"evaluate_steps": total}, "agent": _PPO}
        experiment, started = jaxcur.Experiment(tasks, final.name, **options), time.perf_counter()
        jaxcur.train(experiment, trials=trials, keep_going=True, workers=1)
        return len(experiment.family.tasks), total * trials / (time.perf_counter() - started)

    # This untimed run compiles the programs. It has to be long enough to explore and to imitate.
    train(STEPS, 1)
    before, (count, taught) = _plain_speed(), train(steps, trials)
    return count, taught, (before + _plain_speed()) / 2, peak_megabytes()


def family() -> TextTable:
    rows = []
    for more_tasks, steps, trials in [
        (1, STEPS, 1),
        (10, STEPS, 1),
        (1, 10 * STEPS, 1),
        (1, STEPS, 10),
    ]:
        runs = [isolated(taught_speed, more_tasks, steps, trials) for _ in range(3)]
        tasks, taught, plain, peak = sorted(runs, key=lambda run: run[1] / run[2])[1]
        counts = (f"{each:,.0f}" for each in (tasks, steps, trials, taught, plain))
        rows.append([*counts, f"{taught / plain:.0%}", f"{peak:.0f}"])
    header = ["Tasks", "Steps", "Trials", "Steps/s", "On one task", "Share", "Peak MB"]
    return TextTable(f"PPO under the default teacher on {LEVEL}, on one core", header, rows)


def _seconds_covered(spans: list[tuple[float, float]]) -> float:
    """Returns the time by the clock in which any of the spans, each a start and an end, lasts."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def run_seconds() -> dict[str, float]:
    """The time in which the command's own run learns, explores and evaluates, without compiling.

    Agents of a race may learn at once in threads, and such time counts once.
    """
    methods = {
        _LEARNING: [(PpoSession, "advance")],
        "Exploration alone": [(Exploration, "explore")],
        "Evaluation alone": [(PpoSession, "evaluate"), (PpoSession, "episode_returns")],
    }
    spans = {label: list[tuple[float, float]]() for label in methods}

    def timed(owner: object, label: str, real: Callable[..., Any], *arguments: Any) -> Any:
        started, result = time.perf_counter(), real(owner, *arguments)
        spans[label].append((started, time.perf_counter()))
        return result

    jaxcur.train(LEVEL)  # Only a whole run compiles all programs, such as that for imitation.
    for label, own in methods.items():
        for kind, name in own:
            setattr(kind, name, functools.partialmethod(timed, label, getattr(kind, name)))
    jaxcur.train(LEVEL)
    return {label: _seconds_covered(own) for label, own in spans.items()}


def _command_seconds() -> dict[str, float]:
    seconds = {}
    with as_newcomer() as options:
        for out, label in [("cold", "With empty caches"), ("warm", "With warm caches")]:
            command = [sys.executable, "-m", "jaxcur", "train", LEVEL, f"--out={out}"]
            started = time.time()
            subprocess.run(command, check=True, **options)
            seconds[label] = time.time() - started
        written = Path(options["cwd"], out, "policy.npz").stat().st_mtime
    seconds["Of that, until the policy is written"] = written - started
    return seconds | isolated(run_seconds)


def command() -> TextTable:
    rounds = [_command_seconds() for _ in range(3)]
    times = {label: np.median([each[label] for each in rounds]) for label in rounds[0]}
    rows = [[label, f"{x:.1f}", f"{x / times[_LEARNING]:.2f}"] for label, x in times.items()]
    title = f"The command jaxcur train {LEVEL}, on two cores"
    return TextTable(title, ["Case", "Seconds", "× learning"], rows)


def _step_seconds(cases: list[tuple[str, str, dict[str, Any]]], steps: int) -> np.ndarray:
    """For each source, teacher and overrides, in turn, on one core, with no evaluation."""
    use_cores(1)
    metrics = {"evaluate_steps": 2 * steps, "evaluation_episodes": 2}

    def timed(experiment: jaxcur.Experiment, teacher: str, stop: int) -> float:
        lines = TrainingLoop(Team(experiment, LoopSettings(), teacher, 0)).run(keep_going=True)
        entries = itertools.chain.from_iterable(lines)
        first, started = next(each for each in entries if "episodes" in each), time.perf_counter()
        last = next(each for each in entries if each["steps"] >= stop)
        return (time.perf_counter() - started) / (last["steps"] - first["steps"])

    runs = []
    for source, teacher, overrides in cases:
        experiment = jaxcur.load_experiment(source, overrides=overrides, total_steps=2 * steps)
        runs.append((for_training(experiment.updated(metrics=metrics)), teacher))
    rounds, end = list[list[float]](), time.monotonic() + _SECONDS_FOR_A_CASE
    while len(rounds) < 3 or time.monotonic() < end:
        rounds.append([timed(*run, steps) for run in runs])
    return np.min(rounds, axis=0)  # The first compiles.


def _compared(title: str, cases: dict[str, tuple[list[Any], int]], header: list[str]) -> TextTable:
    rows = []
    for label, case in cases.items():
        plain, other = isolated(_step_seconds, *case)
        ratios = f"{other / plain:.2f}", f"{plain / other:.0%}"
        rows.append([label, f"{1e6 * plain:.1f}", f"{1e6 * other:.1f}", *ratios])
    return TextTable(title, ["Task", *header, "Cost", "Speed"], rows)


def spreads() -> TextTable:
    acrobot, pendulum = "gymnax/Acrobot-v1", ("InvertedDoublePendulum-v5", {"max_steps": 200})
    cases = {
        "gymnax's Acrobot, with 12": (
            [(acrobot, "none", {}), (acrobot, _TEACHER, {"vary": ACROBOT_SPREADS})],
            2**17,
        ),
        "Gymnasium's double pendulum, with 12": (
            [(pendulum[0], "none", pendulum[1]), (str(_PENDULUM), _TEACHER, {})],
            2**15,
        ),
    }
    title = f"Microseconds a step under {_TEACHER} with a space of Spreads, on one core"
    return _compared(title, cases, ["One task", "With Spreads"])


def exploring() -> TextTable:
    tasks = {
        "KeyCorridorS4R3": ({}, 2**18),
        "DeepSea-bsuite": ({"size": 32, "metrics.threshold": 0.9}, 2**16),
        "MountainCarContinuous-v0": ({"metrics.threshold": 85}, 2**16),
    }
    cases = {
        name: ([(name, teacher, overrides) for teacher in ("none", "explore")], steps)
        for name, (overrides, steps) in tasks.items()
    }
    title = "Microseconds a step, of learning or of exploration, on one core"
    return _compared(title, cases, ["none", "explore"])
