"""Measures speed and memory on Linux, and prints Markdown. Compare figures within one run only."""

import compileall
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from absl import app, flags, logging
from benchmarks import (
    measure,
    measure_gpu,
    measure_kernels,
    measure_ppo,
    measure_robots,
    measure_serial,
    measure_teacher,
    measure_train,
)
from benchmarks.measure import isolated
from benchmarks.paths import searching, teaching, timing, training, using
from scipy import stats

from jaxcur.experiments.loading import load_experiment
from jaxcur.experiments.names import BUNDLED_FOLDER, PAPER_SIZED
from jaxcur.experiments.provenance import environment
from jaxcur.parallel.processes import SHARED_GPU
from jaxcur.stats import mean_and_interval
from jaxcur.text import TextTable, markdown, with_interval

_TASKS = [
    ("gridworld-12", "meadow"),
    ("blockdude-18", "gatehouse"),
    ("large", "gridworld"),
    ("large", "blockdude"),
    ("mountaincar", "standard"),
]
# The steps of an exhaustive run on the authors' task sets, with every shared run counted once.
_REFERENCE_STEPS = {"gridworld-12": 711e6, "gridworld-7": 865e6}
_PATHS = {
    "paths_training": training,
    "paths_using": using,
    "paths_searching": searching,
    "paths_teaching": teaching,
}
_GROUPS = {
    "gpu": list(measure_gpu.PARTS),
    "kernels": ["launches", "kernels"],
    "paths": list(_PATHS),
}


def engines() -> TextTable:
    rows = []
    for source, name in _TASKS:
        states = isolated(measure.count_states, source, name)
        for layers in (1, 5):
            baseline = isolated(measure.step_speed, source, name, "numpy", layers)
            for engine in ("auto", "direct", "numpy") if states else ("direct", "numpy"):
                case = source, name, engine, layers
                rate, seconds, peak = (
                    baseline if engine == "numpy" else isolated(measure.step_speed, *case)
                )
                about = f"{source} {name}", f"{states:,}" if states else "-", str(layers)
                figures = (
                    f"{rate / 1e6:.3f}",
                    f"{rate / baseline[0]:,.0f}",
                    f"{seconds:.1f}",
                    f"{peak:.0f}",
                )
                rows.append([*about, engine.replace("auto", "tabulated"), *figures])
    header = [
        "Task",
        "States",
        "Layers",
        "Engine",
        "Million steps/s",
        "× NumPy",
        "Compile s",
        "Peak MB",
    ]
    return TextTable("Learning steps on one core", header, rows)


def scaling() -> TextTable:
    with tempfile.TemporaryDirectory() as folder:
        text, longer = (BUNDLED_FOLDER / "gridworld-12.toml").read_text(), Path(folder, "long.toml")
        longer.write_text(re.sub(r"(?m)^episodes = \d+", r"\g<0>0", text))
        cases = {
            "length 3": (2, "gridworld-12", "--max_length=3"),
            "length 3, 10 × the episodes": (2, str(longer), "--max_length=3"),
            "length 4": (2, "gridworld-12"),
            "length 5": (2, "gridworld-12", "--max_length=5"),
        }
        runs = {label: isolated(measure.whole_exhaust, *case) for label, case in cases.items()}
    rows = [
        [
            label,
            f"{run.curricula:,}",
            f"{run.steps / 1e6:,.0f}",
            f"{run.seconds:.1f}",
            f"{run.megabytes:.0f}",
        ]
        for label, run in runs.items()
    ]
    header = ["Case", "Curricula", "Million steps", "Seconds", "Peak MB"]
    return TextTable(
        "Exhausting gridworld-12 under layerwise, as a whole process on two cores", header, rows
    )


def _gridworld_12() -> str:
    folder = flags.FLAGS.reference
    return str(Path(folder, "gridworld-12.toml").absolute()) if folder else "gridworld-12"


def cores() -> TextTable:
    source, whole = _gridworld_12(), partial(isolated, measure.whole_exhaust)
    one, two = _median_pair(lambda: whole(1, source).seconds, lambda: whole(2, source).seconds)
    rows = [["Whole process", f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}", *[""] * 5]]
    ways = {"Threads": measure_serial.on_threads, "Local Dask": measure_serial.on_dask}
    for label, way in ways.items():
        pairs = [[isolated(way, source, count) for count in (1, 2)] for _ in range(3)]
        (one, driver), (two, _) = sorted(pairs, key=lambda p: p[0][0] / p[1][0])[1]
        shared = label == "Threads"
        serial = isolated(measure_serial.lock_seconds, source) / one if shared else driver
        amdahl = [f"{1 / (serial + (1 - serial) / count):.1f}" for count in (2, 16, 64)]
        figures = f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}", f"{driver:.1%}", f"{serial:.1%}"
        rows.append([f"{label}, after compilation", *figures, *amdahl])
    header = ["Case", "Seconds on one core", "On two", "Speed-up", "Driver", "Serial"]
    whose = "the authors' " if flags.FLAGS.reference else ""
    title = f"Exhausting {whose}gridworld-12 under layerwise, on one core and on two"
    return TextTable(title, [*header, "Amdahl on 2", "On 16", "On 64"], rows)


def scheduler() -> TextTable:
    jobs, seconds = isolated(measure_serial.scheduler_cost, 10**6)
    row = [f"{jobs:,}", f"{seconds:.1f}", f"{1000 * seconds / jobs:.2f}"]
    title = "Scheduling a million curricula for 64 workers"
    return TextTable(title, ["Jobs", "Seconds", "Milliseconds a job"], [row])


def start() -> TextTable:
    medians = np.median([measure_serial.start_up() for _ in range(5)], axis=0)
    header = ["With an empty cache", "With a warm one", "Of which, importing JAX"]
    title = "Seconds for the first search of the starter file"
    return TextTable(title, header, [[f"{seconds:.1f}" for seconds in medians]])


def earlier() -> TextTable:
    def figures(checkout: str) -> list[float]:
        run = isolated(partial(measure.whole_exhaust, checkout=checkout), 2, _gridworld_12())
        return [run.seconds, run.megabytes, *measure_serial.start_up(checkout)[:2]]

    other = Path(flags.FLAGS.earlier).absolute()
    now, then = np.median([[figures(""), figures(str(other))] for _ in range(3)], axis=0)
    labels = ["Exhausting gridworld-12 on two cores: seconds", "Its peak MB"]
    labels += ["The starter file's search with an empty cache: seconds", "With a warm one"]
    rows = [
        [label, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]
        for label, ours, theirs in zip(labels, now, then, strict=True)
    ]
    return TextTable("Beside another checkout", ["Case", "This one", other.name, "Ratio"], rows)


def _median_pair(first: Callable[[], float], second: Callable[[], float]) -> tuple[float, float]:
    """Alternates two measurements three times, because a machine's speed drifts."""
    return sorted([(first(), second()) for _ in range(3)], key=lambda pair: pair[0] / pair[1])[1]


def surrogate() -> TextTable:
    row = [f"{seconds:.1f}" for seconds in isolated(measure.surrogate_overhead)]
    title = "The surrogate search: 300 curricula of 40 tasks at length 10"
    return TextTable(title, ["Seconds choosing", "Seconds evaluating"], [row])


def ppo() -> TextTable:
    ours = partial(isolated, measure_ppo.learner_speed)
    shared, separate = (partial(ours, {"kind": "ppo", "shared": x}, 32) for x in (True, False))
    peers = {
        "rejax on xminigrid": ("separate", partial(isolated, measure_ppo.rejax_speed)),
        "Stable-Baselines3 on Farama's": (
            "separate",
            partial(ours, measure_ppo.as_sb3(measure_ppo.SETTINGS), 2),
        ),
        "The dense matrix products alone": ("shared", partial(isolated, measure_ppo.matrix_speed)),
    }
    if path := flags.FLAGS.plain_ppo:
        peers["Plain PPO in JAX"] = "shared", partial(isolated, measure_ppo.sketch_speed, path)
    rounds = [[shared(), separate(), *(peer() for _, peer in peers.values())] for _ in range(3)]
    rates = np.array(rounds).T
    rows = [
        ["jaxcur", network, f"{np.median(own):,.0f}", "", ""]
        for network, own in zip(("shared", "separate"), rates, strict=False)
    ]
    for (name, (network, _)), own in zip(peers.items(), rates[2:], strict=True):
        rows.append(
            [
                name,
                network,
                f"{np.median(own):,.0f}",
                *(f"{np.median(r) / np.median(own):.2f}" for r in rates[:2]),
            ]
        )
    header = ["Learner", "Policy and value", "Steps/s", "jaxcur's default ×", "jaxcur's separate ×"]
    return TextTable(
        "PPO on DoorKey-8x8, on one core, with 64×64 networks and equal settings", header, rows
    )


def gymnasium() -> TextTable:
    agents = {
        "jaxcur's default": {"kind": "ppo"},
        "jaxcur, with the other's networks and inputs": {
            "kind": "ppo",
            "shared": False,
            "normalize": False,
        },
        "Stable-Baselines3": measure_ppo.as_sb3(measure_ppo.SETTINGS),
    }
    rounds = [[isolated(measure_ppo.cartpole_speed, x) for x in agents.values()] for _ in range(3)]
    rates = np.median(rounds, axis=0)
    rows = [
        [name, f"{x:,.0f}", f"{x / rates[-1]:.2f}"] for name, x in zip(agents, rates, strict=True)
    ]
    title = "PPO on Gymnasium's CartPole, on one core, with equal settings and learning included"
    return TextTable(title, ["Learner", "Steps/s", "× Stable-Baselines3"], rows)


def curves() -> TextTable:
    cases = [
        ("CartPole-v1", 25_600, {"envs": 8, "horizon": 64}),
        (
            "Pendulum-v1",
            61_440,
            {"envs": 8, "horizon": 128, "epochs": 10, "minibatches": 8, "gamma": 0.9},
        ),
    ]
    rows, trials = [], 10
    for env, steps, changes in cases:
        both = measure_ppo.learning_curves(env, steps, changes, trials)
        phases = {f"{n * steps // 5:,}": [c[:, n] for c in both] for n in range(6)}
        for label, pair in (phases | {"mean": [c.mean(axis=1) for c in both]}).items():
            chance = stats.ttest_ind(*pair, equal_var=False).pvalue
            rows.append(
                [env, label, *(with_interval(*mean_and_interval(x)) for x in pair), f"{chance:.2f}"]
            )
    header = ["Environment", "Steps", "jaxcur", "Stable-Baselines3", "Welch's p"]
    return TextTable(
        f"PPO's evaluation return with equal settings, over {trials} trials", header, rows
    )


def _rate(source: str, task: str) -> float:
    return isolated(measure.step_speed, source, task, "auto", 1).steps_per_second


def against_c() -> TextTable:
    folder, rows = Path(flags.FLAGS.reference).absolute(), []

    def in_c(name: str) -> float:
        output = subprocess.check_output([sys.executable, flags.FLAGS.yardstick, name])
        return json.loads(output)["steps_per_second_per_core"]

    def alternated(label: str, ours: Callable[[], float], name: str, cores: int) -> list[str]:
        rate, theirs = _median_pair(ours, lambda: cores * in_c(name))
        return [label, f"{rate / 1e6:.1f}", f"{theirs / 1e6:.1f}", f"{rate / theirs:.0%}"]

    def final_task(name: str) -> float:
        path = str(folder / f"{name}.toml")
        return _rate(path, load_experiment(path).final)

    def whole(name: str) -> float:
        run = isolated(measure.whole_exhaust, 2, str(folder / f"{name}.toml"))
        return _REFERENCE_STEPS[name] / run.seconds

    for name in PAPER_SIZED:
        rows.append(alternated(f"{name}: final task, one core", partial(final_task, name), name, 1))
    for name in _REFERENCE_STEPS:
        rows.append(
            alternated(f"{name}: exhaust, whole process, two cores", partial(whole, name), name, 2)
        )
    cases = [(str(folder / "blockdude-9.toml"), task) for task in ("b-pit", "b-4")]
    for case, rate in zip(cases, _median_pair(*(partial(_rate, *c) for c in cases)), strict=True):
        label = f"{case[1]}: {isolated(measure.count_states, *case):,} states, one core"
        rows.append([label, f"{rate / 1e6:.1f}", "", ""])
    header = ["Case", "Million steps/s", "The same learner in C", "Share of C"]
    return TextTable("The authors' task sets", header, rows)


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    os.environ.update(SHARED_GPU)  # Each measurement is a process of its own.
    parts = {"engines": engines, "scaling": scaling, "cores": cores, "surrogate": surrogate}
    parts |= {"scheduler": scheduler, "start": start, "ppo": ppo, "curves": curves}
    parts |= {"train": measure_train.command, "family": measure_train.family}
    parts |= {"gymnasium": gymnasium, "teacher": measure_teacher.table}
    parts["wide_teacher"] = partial(measure_teacher.wide_teacher, flags.FLAGS.earlier)
    parts |= {"mujoco": measure_robots.mujoco, "brax": measure_robots.brax}
    parts |= {"spreads": measure_train.spreads, "explore": measure_train.exploring}
    for name, module in _PATHS.items():
        parts[name] = partial(timing.table, module.TITLE, module.CASES, flags.FLAGS.only)
    # An installed package has its bytecode, whatever PYTHONDONTWRITEBYTECODE says.
    for checkout in filter(None, [BUNDLED_FOLDER.parents[2], flags.FLAGS.earlier]):
        compileall.compile_dir(Path(checkout, "jaxcur"), quiet=2)
    if flags.FLAGS.reference and flags.FLAGS.yardstick:
        parts["c"] = against_c
    if flags.FLAGS.earlier:
        parts["earlier"] = earlier
    print("# Benchmark\n\nWritten by `scripts/benchmark.py`.")
    print("; ".join(f"{key}: {value}" for key, value in environment().items()) + ".\n")
    on_request = {"kernels": measure_kernels.table, "launches": measure_kernels.launches}
    on_request |= measure_gpu.PARTS | {"resets": measure_robots.resets}
    names = [name for asked in argv[1:] for name in _GROUPS.get(asked, [asked])]
    for name in names or parts:
        print(markdown((parts | on_request)[name]()), flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("reference", None, "A folder with the authors' four experiments.")
    flags.DEFINE_string("yardstick", None, "A script that prints a C learner's speed on them.")
    flags.DEFINE_string("plain_ppo", None, "A script with a plain PPO in JAX, to compare with.")
    flags.DEFINE_string("earlier", None, "Another checkout of jaxcur, to compare with.")
    flags.DEFINE_string("only", "", "Time only the paths whose names contain this text.")
    app.run(main)
