import contextlib
import json
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.search.metrics import METRICS
from jaxcur.search.store import Store
from tests.helpers import assert_identical, capped, python, small

HERE = Path(__file__).parent
TINY = HERE / "format-1" / "tiny.toml"
EXHAUST = [
    "exhaust",
    "gridworld-7",
    "--max_length=4",
    "--trials=30",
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


def restored(version, path):
    """Never rewrite these dumps: they are what users have. Each holds `exhaust` on `TINY`."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript((HERE / f"format-{version}" / "store.sql").read_text())
    return path


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_of_each_format_opens_whole_and_still_answers_its_experiment(tmp_path, version):
    path = restored(version, tmp_path / "store")
    before, table = path.read_bytes(), jaxcur.load_table(path)
    assert path.read_bytes() == before
    evaluator = jaxcur.Evaluator(TINY, store=path)
    results = evaluator.evaluate([(), ("near",)])
    saved = jaxcur.load_table(HERE / f"format-{version}" / "table.npz")
    for each in (table, jaxcur.load_table(path), saved):
        for metric in METRICS:
            assert each.values([(), ("near",)], metric) == [r.metrics[metric] for r in results]
    assert evaluator.steps == 0 and results[1].returns.shape == (2, 5)


def test_results_under_an_old_key_that_cannot_be_trusted_are_exported_and_not_used(
    tmp_path, command
):
    path, tiny = restored(1, tmp_path / "store"), jaxcur.load_experiment(TINY)
    command("export", path, "--out", tmp_path / "before.csv")
    with jax.threefry_partitionable(False), jaxcur.Evaluator(tiny, store=path) as evaluator:
        evaluator.evaluate([()])
    command("export", path, "--out", tmp_path / "after.csv")
    before, after = ((tmp_path / f"{name}.csv").read_text() for name in ("before", "after"))
    assert evaluator.steps > 0 and before.count("\n") == 5 and after.startswith(before)


def test_a_searchs_store_is_no_table(tmp_path):
    with jaxcur.Evaluator(small(), store=tmp_path / "store") as evaluator:
        jaxcur.find_curriculum(evaluator, held_out_trials=0)
    with pytest.raises(jaxcur.InputError, match="lacks curricula up to length 3"):
        jaxcur.load_table(tmp_path / "store")
    assert len(jaxcur.load_table(tmp_path / "store", max_length=2)) == 10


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
        jaxcur.load_experiment("gridworld-7", max_length=4, trials=30, transfer="layerwise")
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
@pytest.mark.slow
def test_a_run_that_is_cut_off_resumes(tmp_path, undisturbed, command, ending, status):
    path, (table, steps) = tmp_path / "store", undisturbed
    half = 6_000_000  # Bytes of the store, with the first of several jobs in them.
    limits = {"FSIZE": half} if ending == "full disk" else {}
    with start(path, "--workers=1", **limits) as process:
        if ending != "full disk":
            while process.poll() is None and not (path.exists() and path.stat().st_size > half):
                time.sleep(0.005)
            process.send_signal(signal.Signals[ending])
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == status and "Traceback" not in errors
    assert 0 < json.loads(command(*EXHAUST, f"--store={path}")[1])["steps"] < steps
    assert_complete(path, table)


@pytest.mark.slow
def test_four_writers_and_a_slow_reader_share_a_store(tmp_path, undisturbed):
    path = tmp_path / "store"
    jaxcur.exhaust(jaxcur.Evaluator(small(), store=path))
    with Store(path, create=False) as reader:
        rows = reader.scores(1)
        next(rows)
        processes = [start(path, "--workers=1", "--max_length=2") for _ in range(4)]
        outputs = [json.loads(process.communicate(timeout=200)[0]) for process in processes]
        assert len(list(rows)) == 15
    assert all(output["best"] == outputs[0]["best"] for output in outputs)
    stored = jaxcur.load_table(path, experiment=2)
    assert_identical(*(t.evaluate(stored.curricula()) for t in (stored, undisturbed[0])))


def test_opening_a_store_again_keeps_this_processs_lock(tmp_path):
    path = tmp_path / "store"
    code = f"import sqlite3; sqlite3.connect({str(path)!r}, timeout=0).execute('BEGIN EXCLUSIVE')"
    with Store(path) as first, first.database.transaction(write=True):
        Store(path, create=False).close()
        assert "locked" in python("-c", code).stderr


def test_a_failed_export_leaves_no_file(tmp_path):
    jaxcur.exhaust(jaxcur.Evaluator(small(), store=tmp_path / "store"))
    result = python(*capped(FSIZE=1000), "export", "store", "--out=all.csv", cwd=tmp_path)
    assert result.returncode == 1 and "cannot write to all.csv" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["store"]
