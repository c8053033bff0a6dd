"""Small experiments and tools that many tests share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxcur
from jaxcur.parallel import jax_settings
from jaxcur.search.execution.keys import lasting_keys
from jaxcur.search.planning import Planner
from jaxcur.search.space import Run

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT.parent / "shared" / "reference"
needs_reference = pytest.mark.skipif(
    not REFERENCE.is_dir(), reason="the authors' task sets (GPL-3.0) are not beside this checkout"
)

# Variables: plain ⊂ fire ⊂ both, and plain ⊂ pit ⊂ both.
MAPS = {
    "plain": "...T .... A...",
    "fire": "F...T ..... A....",
    "pit": "...T P... A...",
    "both": "F...T ..... ....P A....",
}
SMALL = 'domain = "gridworld"\nfinal = "both"\ntrials = 3\n[metrics]\nthreshold = -50\n' + "".join(
    f'[[tasks]]\nname = "{name}"\nepisodes = 25\nmap = """\n' + "\n".join(rows.split()) + '\n"""\n'
    for name, rows in MAPS.items()
)


def grid(rows, **options):
    return jaxcur.GridWorld.from_map("\n".join(rows.split()), **options)


def dude(rows):
    return jaxcur.BlockDude.from_map("\n".join(rows.split()))


def small(episodes=25, max_steps=50, **settings):
    tasks = [jaxcur.Task(name, grid(rows), episodes, max_steps) for name, rows in MAPS.items()]
    settings = {"trials": 3, "metrics": {"threshold": -50}} | settings
    return jaxcur.Experiment(tasks, "both", **settings)


def with_sarsa(experiment, **options):
    learner = jaxcur.Sarsa(
        experiment.tasks, experiment.agent, transfer=experiment.transfer, **options
    )
    return experiment.replace(learner=learner)


def run_of(experiment, *names, trials=1):
    return Run(range(trials), tuple(map(Planner(experiment).space.stage, names)))


def agents_after(experiment, *names, trials=1):
    """Returns the agents at the end of the last of these stages."""
    run = run_of(experiment, *names, trials=trials)
    return jaxcur.Evaluator(experiment, workers=1)._scheduler.replay(run).agents


def experiment_key(experiment):
    return lasting_keys(Planner(experiment), jax_settings.current()).experiment


def assert_identical(first, second):
    assert len(first) == len(second) > 0
    for a, b in zip(first, second, strict=True):
        assert a.curriculum == b.curriculum
        np.testing.assert_equal(a.per_trial, b.per_trial)
        if a.returns is not None and b.returns is not None:
            for field in ("returns", "actions", "evaluations"):
                np.testing.assert_equal(getattr(a, field), getattr(b, field), field)


def python(*arguments, **options):
    """Runs a new interpreter to its end."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=280, **options)


def capped(**limits):
    """Returns the interpreter's arguments for `jaxcur` under limits such as FSIZE=1000."""
    calls = [f"resource.setrlimit(resource.RLIMIT_{key}, ({n}, {n}))" for key, n in limits.items()]
    return "-c", "; ".join(
        ["import resource", *calls, "from jaxcur.cli.main import main", "main()"]
    )
