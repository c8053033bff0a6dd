import contextlib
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
from jaxcur.results.result import METRICS
from tests.helpers import assert_identical, capped, python, small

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
