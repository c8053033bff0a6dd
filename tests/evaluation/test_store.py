import contextlib
import dataclasses
import json
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import jaxcur
from jaxcur.evaluation.fingerprint import fingerprint
from jaxcur.evaluation.results import METRICS
from tests.helpers import ROOT, assert_identical, capped, grid, python, small

EXHAUST = [
    "exhaust",
    "gridworld-7",
    "--max_length=4",
    "--transfer=layerwise",
    "--json",
]


def test_stored_results_need_no_training(tmp_path):
    batch, path = [(), ("plain", "fire")], tmp_path / "results.sqlite"
    first = jaxcur.Evaluator(small(), store=path)
    first.values(batch, "regret")
    second = jaxcur.Evaluator(small(name="renamed", max_length=2), store=path)
    assert_identical(second.evaluate(batch), jaxcur.Evaluator(small()).evaluate(batch))
    assert second.steps == 0 < first.steps


def test_any_change_that_matters_changes_the_key(monkeypatch):
    base = small()

    def with_task(**changes):
        return base.replace(tasks=[dataclasses.replace(base.tasks[0], **changes), *base.tasks[1:]])

    variants = [
        base,
        small(seed=1),
        small(transfer="layerwise"),
        small(agent={"lambda": 0.8}),
        small(metrics={"threshold": -50, "evaluate_every": 5}),
        base.replace(final="pit"),
        with_task(episodes=26),
        with_task(max_steps=51),
        with_task(name="other"),
        with_task(domain=grid("..T. .... A...")),
        with_task(domain=grid("...T .... A...", slip=0.1)),
        with_task(variables={"treasure.x": {}, "treasure.y": {"width": 0.3}}),
    ]
    keys = set(map(fingerprint, variants))
    assert len(keys) == len(variants) and fingerprint(small(trials=9)) in keys
    monkeypatch.setattr("jaxcur.agents.rules.VERSION", 2)
    assert fingerprint(base) not in keys


LEARNER = """
import jax, functools
RATE = 0.1
@jax.jit
def helper(x): return x * RATE
class Learner:
    kinds = {"a", "b", "c"}
    def __init__(self): self.size = 3
    def start(self, task, rng): return 0
    carry = start
    @functools.cached_property
    def twice(self): return 2 * self.size
    def train(self, agent, task, rng, evaluation): return [helper(x) + 7 for x in agent]
"""


def test_the_key_follows_the_users_code_but_not_its_comments():
    def key(old="", new=""):
        namespace = {"__name__": "notebook"}
        exec(LEARNER.replace(old, new), namespace)
        return fingerprint(small(learner=jaxcur.PythonLearner(namespace["Learner"]())))

    edits = [
        ("0.1", "0.2"),
        ("x * RATE", "x / RATE"),
        ("= 3", "= 4"),
        ("7", "8"),
        ("2 *", "3 *"),
        ('"c"', '"d"'),
    ]
    assert len({key(), *(key(*edit) for edit in edits)}) == len(edits) + 1
    assert key() == key("RATE = 0.1", "# A comment.\nRATE = 0.1")


def test_the_key_is_the_same_in_another_process():
    code = (
        "import jaxcur; from jaxcur.evaluation.fingerprint import fingerprint\n"
        "from examples.custom_domain import Courier; from examples.neural_cartpole import NeuralQ\n"
        "pole = jaxcur.Gymnax.create('CartPole-v1')\n"
        "tasks = [jaxcur.Task('a', Courier(2), 1), jaxcur.Task('b', pole, 1)]\n"
        "print(fingerprint(jaxcur.Experiment(tasks, 'b', learner=jaxcur.JaxLearner(NeuralQ()))))"
    )
    first, second = (python("-c", code, cwd=ROOT) for _ in range(2))
    assert len(first.stdout) == 65 and first.stdout == second.stdout, first.stderr


def test_a_store_of_format_1_opens_whole_and_still_answers_its_experiment(tmp_path):
    """Never rewrite this dump: it is what users have. It holds `exhaust` on the file beside it."""
    folder, path = Path(__file__).parent / "format-1", tmp_path / "store"
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript((folder / "store.sql").read_text())
    table, evaluator = jaxcur.load_table(path), jaxcur.Evaluator(folder / "tiny.toml", store=path)
    results = evaluator.evaluate([(), ("near",)])
    assert_identical(table.evaluate([(), ("near",)]), results)
    assert evaluator.steps == 0 and results[1].returns.shape == (2, 5)


@pytest.mark.parametrize("kind", ["text", "database", "folder"])
def test_another_file_is_refused_and_left_untouched(tmp_path, kind):
    path = tmp_path / "mine"
    if kind == "database":
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
    else:
        path.mkdir() if kind == "folder" else path.write_text("notes")
    before = {file: file.is_file() and file.read_bytes() for file in tmp_path.iterdir()}
    for opener in (lambda: jaxcur.Evaluator(small(), store=path), lambda: jaxcur.load_table(path)):
        with pytest.raises(jaxcur.InputError, match=r"not a jaxcur store|directory|no such file"):
            opener()
    assert before == {file: file.is_file() and file.read_bytes() for file in tmp_path.iterdir()}


def test_a_newer_format_is_refused(tmp_path):
    jaxcur.Evaluator(small(), store=tmp_path / "store")
    with contextlib.closing(sqlite3.connect(tmp_path / "store")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(jaxcur.InputError, match="newer jaxcur"):
        jaxcur.Evaluator(small(), store=tmp_path / "store")


@pytest.fixture(scope="module")
def undisturbed():
    evaluator = jaxcur.Evaluator(
        jaxcur.load_experiment("gridworld-7", max_length=4, transfer="layerwise")
    )
    return jaxcur.exhaust(evaluator), evaluator.steps


def assert_complete(path, table):
    stored = jaxcur.load_table(path)
    for metric in METRICS:
        np.testing.assert_array_equal(stored.all_values(metric), table.all_values(metric))


def start(path, *flags, **limits):
    command = [sys.executable, *capped(**limits), *EXHAUST, f"--store={path}", *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(("ending", "status"), [("SIGKILL", -9), ("SIGINT", 130), ("full disk", 1)])
def test_a_run_that_is_cut_off_resumes(tmp_path, undisturbed, ending, status):
    path, (table, steps) = tmp_path / "store", undisturbed
    limits = {"FSIZE": 500_000} if ending == "full disk" else {}
    with start(path, "--workers=1", **limits) as process:
        if ending != "full disk":
            while process.poll() is None and not (path.exists() and path.stat().st_size > 500_000):
                time.sleep(0.005)
            process.send_signal(signal.Signals[ending])
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == status and "Traceback" not in errors
    resumed = python("-m", "jaxcur", *EXHAUST, f"--store={path}")
    assert 0 < json.loads(resumed.stdout)["steps"] < steps
    assert_complete(path, table)


def test_two_processes_share_a_store(tmp_path, undisturbed):
    processes = [start(tmp_path / "store") for _ in range(2)]
    outputs = [json.loads(process.communicate(timeout=200)[0]) for process in processes]
    assert outputs[0]["best"] == outputs[1]["best"]
    assert_complete(tmp_path / "store", undisturbed[0])
