import contextlib
import pickle
import sqlite3
from pathlib import Path

import pytest

import jaxcur
from jaxcur.search.execution import scheduler
from tests.learners.test_adapters import Diary, experiment

STEPS_OF_A_RUN = 2 * 4


@pytest.fixture(autouse=True)
def _everything_is_expensive(monkeypatch):
    monkeypatch.setattr(scheduler, "EXPENSIVE_SECONDS", 0)


def runs_trained(store, curriculum, **options):
    setup = experiment(jaxcur.PythonLearner(Diary()))
    with jaxcur.Evaluator(setup, store=store, workers=1, **options) as evaluator:
        value = evaluator.values([curriculum], "max_return")[0]
    return value, evaluator.steps // STEPS_OF_A_RUN


@pytest.mark.parametrize(("megabytes", "runs"), [(1, 2), (0, 4)])
def test_a_new_evaluator_goes_on_from_stored_agents(tmp_path, megabytes, runs):
    runs_trained(tmp_path / "store", ["a", "b"], agent_megabytes=megabytes)
    assert runs_trained(tmp_path / "store", ["a", "b", "c"]) == (1234, runs)


class Heavy(Diary):
    def train(self, agent, *arguments):
        return bytes(300_000), super().train([], *arguments)[1]


def test_agents_stay_within_their_size(tmp_path):
    setup = experiment(jaxcur.PythonLearner(Heavy()))
    with jaxcur.Evaluator(setup, store=tmp_path / "s", workers=1, agent_megabytes=1) as evaluator:
        evaluator.evaluate([["a", "b", "c"]])
    with contextlib.closing(sqlite3.connect(tmp_path / "s")) as database:
        assert database.execute("SELECT count(*) FROM agents").fetchone() == (3,)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_someone_elses_agents_are_never_opened(tmp_path, monkeypatch):
    runs_trained(tmp_path / "store", ["a", "b"])
    with contextlib.closing(sqlite3.connect(tmp_path / "store")) as database, database:
        forged = bytes(32) + pickle.dumps(Trap(tmp_path / "sprung"))
        database.execute("UPDATE agents SET signed = ?", [forged])
    assert runs_trained(tmp_path / "store", ["a", "c"]) == (134, 3)
    assert not (tmp_path / "sprung").exists()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    assert runs_trained(tmp_path / "store", ["a", "c", "b"]) == (1324, 4)
