"""One run's Python environments are stepped in several processes, and no result depends on it."""

import os
import time

import gymnasium
import numpy as np
import psutil
import pytest

import jaxcur
from jaxcur.parallel import env_workers
from jaxcur.training.folder import read_checkpoint

pytestmark = pytest.mark.usefixtures("no_report")


class Drift(gymnasium.Env):
    """It writes down each process that steps it. Any but `home` may be told to fail."""

    observation_space = gymnasium.spaces.Box(-50, 50, (1,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    steps = 0

    def __init__(self, folder, home, failure="", wind=0.0):
        self.folder, self.home, self.failure, self.wind = folder, home, failure, wind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        open(os.path.join(self.folder, f"pid-{os.getpid()}"), "w").close()
        if os.getpid() != self.home and self.failure == "differs":
            self.x += 0.5
        return self.x, {}

    def step(self, action):
        Drift.steps += os.getpid() != self.home
        if Drift.steps == 500:  # Past a worker's first replay, whose failure a run survives.
            if self.failure == "raises":
                raise KeyError("in a worker")
            if self.failure == "dies":
                os._exit(1)
        self.x = np.float32(self.x + action / 4 + self.wind + self.np_random.normal(0, 0.1))
        return self.x, -float(abs(self.x[0])), bool(abs(self.x[0]) > 2), False, {}


def drift(folder, **keys):
    domain = jaxcur.Gymnasium.create(Drift, folder=str(folder), home=os.getpid(), **keys)
    vary = {"wind": jaxcur.Spread(-0.05, 0.05)}
    task = jaxcur.Task("drift", domain, steps=6144, max_steps=30, vary=vary)
    metrics = {"evaluate_steps": 2048, "threshold": 0}
    return jaxcur.Experiment([task], "drift", agent={"kind": "ppo"}, metrics=metrics)


@pytest.fixture
def workers_at_once(monkeypatch):
    """Any step is worth a worker, and the run waits until that has started."""
    is_ready = env_workers.EnvWorker.is_ready

    def once_ready(worker):
        while not is_ready(worker):
            time.sleep(0.01)
        return True

    monkeypatch.setattr(env_workers, "_LEAST_SECONDS", 1e-9)
    monkeypatch.setattr(env_workers, "_SECONDS_BEFORE_STARTING", 0)
    monkeypatch.setattr(env_workers.EnvWorker, "is_ready", once_ready)


def pids(folder):
    return {int(path.name.removeprefix("pid-")) for path in folder.glob("pid-*")}


@pytest.mark.usefixtures("workers_at_once")
def test_a_seed_gives_the_same_run_on_any_number_of_cores(tmp_path):
    experiment = drift(tmp_path)
    alone = jaxcur.train(experiment, workers=1, out=tmp_path / "1")
    assert pids(tmp_path) == {os.getpid()}
    shared = jaxcur.train(experiment, workers=3, out=tmp_path / "3")
    others = pids(tmp_path) - {os.getpid()}
    assert len(others) == 2
    assert not any(map(psutil.pid_exists, others))
    assert alone.first.evaluations == shared.first.evaluations
    np.testing.assert_equal(*(read_checkpoint(tmp_path / n / "auto-0").arrays for n in "13"))


@pytest.mark.slow
@pytest.mark.usefixtures("workers_at_once")
@pytest.mark.parametrize(("failure", "message"), [("raises", "in a worker"), ("dies", "has died")])
def test_a_failure_in_a_worker_ends_the_run_with_its_cause(failure, message, tmp_path):
    with pytest.raises(jaxcur.TrainingError, match=message):
        jaxcur.train(drift(tmp_path, failure=failure), workers=2)


@pytest.mark.slow
@pytest.mark.usefixtures("workers_at_once")
def test_a_run_stays_in_its_process_if_a_worker_cannot_replay_its_episodes(tmp_path):
    experiment = drift(tmp_path, failure="differs")
    alone = jaxcur.train(experiment, workers=1, out=tmp_path / "1")
    shared = jaxcur.train(experiment, workers=2, out=tmp_path / "2")
    assert len(pids(tmp_path)) == 2
    assert alone.first.evaluations == shared.first.evaluations
    np.testing.assert_equal(*(read_checkpoint(tmp_path / n / "auto-0").arrays for n in "12"))


@pytest.mark.parametrize(("seconds", "count"), [(130e-6, 0), (400e-6, 1), (1e-2, 3)])
def test_workers_start_only_where_a_step_costs_enough(seconds, count, monkeypatch):
    started = []
    monkeypatch.setattr(env_workers, "EnvWorker", started.append)
    workers = env_workers.EnvWorkers(bytes, most=3)
    for _ in range(100):
        workers.note(64 * seconds, steps=64, envs=16)
    assert len(started) == count
