"""Files that the release 1014d9d wrote. Never write them again."""

import contextlib
import json
import sqlite3
import zipfile
from pathlib import Path
from unittest import mock

import pytest

import jaxcur
from jaxcur.search.algorithms.searches import ALGORITHMS
from jaxcur.search.execution.caches import AgentCache
from jaxcur.search.execution.jobs import train_runs
from jaxcur.search.execution.keys import TemporaryKeys
from jaxcur.search.planning import Planner
from tests.helpers import run_of

HERE = Path(__file__).parent


def test_a_store_of_stages_in_steps_needs_no_training(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "store")) as database:
        database.executescript((HERE / "store-2.sql").read_text())
    experiment, store = jaxcur.load_experiment(HERE / "stages.toml"), tmp_path / "store"
    with jaxcur.Evaluator(experiment, store=store) as plain:
        assert plain.values([["near"], ["near+middle"], ["middle@0.5"]], "regret") == [-1, 0, -0.8]
    with jaxcur.Evaluator(experiment.replace(total_steps=256), store=store) as budgeted:
        assert budgeted.values([["(teacher)"], ["near"]], "regret") == [-1, -1]
    assert plain.steps == budgeted.steps == 0


@pytest.mark.parametrize(
    "agent", [{"kind": "sarsa"}, {"kind": "ppo", "envs": 2, "horizon": 16, "hidden": [4]}], ids=str
)
@pytest.mark.slow
def test_stored_agents_go_on_to_the_next_stage(agent):
    experiment = jaxcur.load_experiment(HERE / "stages.toml", agent=agent)
    with zipfile.ZipFile(HERE / "agents-2.zip") as archive:
        store = mock.Mock(get=mock.Mock(return_value=archive.read(agent["kind"])))
    source = run_of(experiment, "near+middle")
    stored = AgentCache(store, TemporaryKeys()).get(source)
    final = run_of(experiment, "near+middle", "far")
    (finished,) = train_runs(
        Planner(experiment), [final], [stored], Planner(experiment).plan("far")
    )
    (anew,) = jaxcur.Evaluator(experiment).evaluate([["near+middle"]])
    assert stored.history.steps.tolist() == [256]
    assert finished.curve.returns.tolist() == anew.returns.tolist()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_ask_and_tell_state_replays_to_its_end(algorithm, tmp_path):
    with zipfile.ZipFile(HERE / "ask-tell-1.zip") as archive:
        state = archive.extract(algorithm, tmp_path)
        curriculum, value, evaluations = json.loads(archive.read("answers.json"))[algorithm]
    search = jaxcur.AskTell(list("abcd"), algorithm, trials=2, budget=20, workers=2, state=state)
    found = search.result()
    assert search.done
    assert (list(found.curriculum), found.value, found.evaluations) == (
        curriculum,
        value,
        evaluations,
    )
