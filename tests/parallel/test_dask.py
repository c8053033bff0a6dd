"""A real scheduler and two worker processes on loopback."""

import json
import os
import signal

import distributed
import gymnax
import pytest

import jaxcur
from jaxcur.learners.sarsa import learner as sarsa
from tests.helpers import assert_identical, small
from tests.learners.test_adapters import EVERYTHING, Diary, experiment
from tests.training.test_train import ladder, log_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


def test_a_python_learner_runs_on_the_cluster(client):
    setup = experiment(jaxcur.PythonLearner(Diary()))
    remote, local = jaxcur.Evaluator(setup, client=client), jaxcur.Evaluator(setup, workers=1)
    assert_identical(remote.evaluate(EVERYTHING), local.evaluate(EVERYTHING))


def test_jobs_are_sized_by_a_workers_device_and_not_the_drivers(client, monkeypatch):
    usual = jaxcur.Evaluator(small())._scheduler._capacity
    monkeypatch.setattr(sarsa, "device_bytes", lambda: 2**36)
    assert jaxcur.Evaluator(small(), client=client)._scheduler._capacity == usual
    assert jaxcur.Evaluator(small())._scheduler._capacity != usual


def test_a_registered_gymnax_environment_runs_on_the_cluster(client, monkeypatch):
    def make():
        return gymnax.make("DeepSea-bsuite", size=4)[0]

    monkeypatch.setitem(gymnax.registration._registry, "Sea4", make)
    monkeypatch.setattr(gymnax, "registered_envs", [*gymnax.registered_envs, "Sea4"])
    task = jaxcur.Task("sea", jaxcur.Gymnax.create("Sea4"), 5, variables={"obs0": {}})
    setup = jaxcur.Experiment([task], "sea", trials=2)
    assert_identical(*(jaxcur.Evaluator(setup, client=c).evaluate([()]) for c in (client, None)))


def test_the_scheduler_flag(client, command, small_file):
    remote, local = (
        json.loads(command("exhaust", small_file, "--json", *flags)[1])
        for flags in ([f"--scheduler={client.scheduler.address}"], [])
    )
    assert (remote["best"], remote["steps"]) == (local["best"], local["steps"])


def test_a_run_equals_a_local_one_although_a_worker_is_killed(client):
    setup = jaxcur.load_experiment("gridworld-7", max_length=3, transfer="layerwise")
    victims, done = list(client.run(os.getpid).values())[:1], []

    def progress(amount):
        done.append(amount)
        if len(done) == 2:
            os.kill(victims.pop(), signal.SIGKILL)

    remote = jaxcur.exhaust(jaxcur.Evaluator(setup, client=client, progress=progress))
    assert not victims and len(done) > 4
    assert_identical(
        *(table.evaluate(remote.curricula()) for table in (remote, jaxcur.exhaust(setup)))
    )


def test_teachers_are_compared_on_the_cluster(client, tmp_path):
    options = {"teacher": "auto,uniform", "trials": 2}
    remote = jaxcur.train(ladder(), client=client, out=tmp_path, **options)
    assert repr(remote) == repr(jaxcur.train(ladder(), workers=1, **options))
    assert log_of(tmp_path / "uniform-1")[0] == {"kind": "evaluation", "steps": 0, "return": 0}
