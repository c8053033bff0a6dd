"""One run's Python environments are stepped in several processes, and no result depends on it."""

import os
import time
from unittest import mock

import gymnasium
import numpy as np
import psutil
import pytest

import jaxcur
from jaxcur.learners.ppo import python_loop
from jaxcur.parallel import env_workers
from jaxcur.training.folder import read_checkpoint

pytestmark = pytest.mark.usefixtures("no_report")
LATE = 500  # So many steps in one process come after all checks, whose failure a run survives.


class Drift(gymnasium.Env):
    """It writes down each process that steps it. Any but `home` may be told to fail."""

    observation_space = gymnasium.spaces.Box(-50, 50, (1,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, folder, home, failure="", wind=0.0):
        self.folder, self.home, self.failure, self.wind = folder, home, failure, wind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        if os.getpid() != self.home and self.failure == "differs":
            self.x += 0.5
        return self.x, {}

    def step(self, action):
        with open(os.path.join(self.folder, f"pid-{os.getpid()}"), "a") as file:
            file.write(".")  # A count in memory would be a write that workers lose.
            steps = file.tell()
        is_away = os.getpid() != self.home
        if steps == LATE and is_away:
            if self.failure == "raises":
                raise KeyError("in a worker")
            if self.failure == "dies":
                os._exit(1)
        self.x = np.float32(self.x + action / 4 + self.wind + self.np_random.normal(0, 0.1))
        reward = -float(abs(self.x[0])) + (is_away and self.failure == "pays more")
        ends = abs(self.x[0]) > (1 if is_away and self.failure == "ends sooner" else 2)
        return self.x, reward, bool(ends), False, {}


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


def pids(folder, steps=1):
    """Returns the processes that have taken at least so many steps."""
    files = (path for path in folder.glob("pid-*") if path.stat().st_size >= steps)
    return {int(path.name.removeprefix("pid-")) for path in files}


@pytest.mark.usefixtures("workers_at_once")
def test_a_seed_gives_the_same_run_with_any_number_of_workers(tmp_path):
    experiment = drift(tmp_path)
    alone = jaxcur.train(experiment, workers=1, out=tmp_path / "1")
    assert pids(tmp_path) == {os.getpid()}
    shared = jaxcur.train(experiment, workers=3, out=tmp_path / "3")
    others = pids(tmp_path, 1500) - {os.getpid()}
    assert len(others) == 2
    assert not any(map(psutil.pid_exists, others))
    assert alone.first.evaluations == shared.first.evaluations
    np.testing.assert_equal(*(read_checkpoint(tmp_path / n / "auto-0").arrays for n in "13"))


@pytest.mark.slow
@pytest.mark.usefixtures("workers_at_once")
def test_a_history_is_the_same_in_a_worker(tmp_path):
    experiment = drift(tmp_path).updated(agent={"history": 2})
    for workers in (1, 2):
        jaxcur.train(experiment, "uniform", workers=workers, out=tmp_path / str(workers))
    assert len(pids(tmp_path, 1500)) == 2
    np.testing.assert_equal(*(read_checkpoint(tmp_path / n / "uniform-0").arrays for n in "12"))


@pytest.mark.slow
@pytest.mark.usefixtures("workers_at_once")
@pytest.mark.parametrize(("failure", "message"), [("raises", "in a worker"), ("dies", "has died")])
def test_a_failure_in_a_worker_ends_the_run_with_its_cause(failure, message, tmp_path):
    with pytest.raises(jaxcur.TrainingError, match=message):
        jaxcur.train(drift(tmp_path, failure=failure), workers=2)


@pytest.mark.slow
@pytest.mark.usefixtures("workers_at_once")
@pytest.mark.parametrize("failure", ["differs", "pays more", "ends sooner"])
def test_a_run_stays_in_its_process_if_a_worker_plays_otherwise(failure, tmp_path):
    experiment = drift(tmp_path, failure=failure)
    alone = jaxcur.train(experiment, workers=1, out=tmp_path / "1")
    shared = jaxcur.train(experiment, workers=2, out=tmp_path / "2")
    assert len(pids(tmp_path)) == 2 and pids(tmp_path, LATE) == {os.getpid()}
    assert alone.first.evaluations == shared.first.evaluations
    np.testing.assert_equal(*(read_checkpoint(tmp_path / n / "auto-0").arrays for n in "12"))


@pytest.mark.slow
def test_trials_stay_in_this_process_if_a_worker_plays_otherwise(tmp_path):
    experiment = drift(tmp_path, failure="pays more")
    alone, shared = (jaxcur.train(experiment, trials=2, workers=count) for count in (1, 2))
    assert alone.first.evaluations == shared.first.evaluations
    assert pids(tmp_path, LATE) == {os.getpid()}


PROGRAM = {"writes": 0, "pay": 0.0}


class Writing(gymnasium.Env):
    """Pays what the program says, and counts its own step number `at` in the program's data."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, at):
        self.at = at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        PROGRAM["writes"] += self.time == self.at
        return np.zeros(1, np.float32), PROGRAM["pay"], False, False, {}


def writing(at, max_steps):
    domain = jaxcur.Gymnasium.create(Writing, at=at)
    task = jaxcur.Task("t", domain, steps=6144, max_steps=max_steps)
    metrics = {"evaluate_steps": 2048, "evaluation_episodes": 2}
    return jaxcur.Experiment([task], "t", agent={"kind": "ppo"}, metrics=metrics)


@pytest.mark.slow
@pytest.mark.usefixtures("workers_at_once")
def test_a_write_that_no_check_has_foreseen_is_not_lost(monkeypatch):
    """This process skips its checks, so the first write to be noticed is in the worker."""
    monkeypatch.setattr(python_loop._Collectors, "_play_alike", lambda *_: True)
    monkeypatch.setattr(env_workers.SharedState, "may_have_changed", lambda state: False)
    experiment, counts = writing(at=300, max_steps=400), []
    for workers in (1, 2):
        monkeypatch.setitem(PROGRAM, "writes", 0)
        jaxcur.train(experiment, "none", workers=workers)
        counts.append(PROGRAM["writes"])
    assert counts[1] == counts[0] >= 16


@pytest.mark.slow
def test_trials_that_write_to_the_programs_data_stay_in_its_process(monkeypatch):
    experiment = writing(at=10, max_steps=10)
    monkeypatch.setitem(PROGRAM, "writes", 0)
    jaxcur.train(experiment, "none", trials=2, workers=2)
    assert PROGRAM["writes"] >= 2 * 16 * (6144 // 16 // 10)


@pytest.mark.parametrize("is_changed", [False, True])
def test_workers_are_given_up_once_the_program_changes_their_data(is_changed, monkeypatch):
    monkeypatch.setattr(env_workers, "EnvWorker", lambda context: mock.Mock())
    workers = env_workers.EnvWorkers(bytes, most=1, domains=[Writing])
    workers.note(1.0, steps=1, envs=16)
    monkeypatch.setitem(PROGRAM, "pay", float(is_changed))
    assert len(workers.ready()) == (not is_changed)


@pytest.mark.parametrize(("seconds", "count"), [(130e-6, 0), (250e-6, 1), (1e-2, 3)])
def test_workers_start_only_where_a_step_costs_enough(seconds, count, monkeypatch):
    started = []
    monkeypatch.setattr(env_workers, "EnvWorker", started.append)
    workers = env_workers.EnvWorkers(bytes, most=3)
    for _ in range(100):
        workers.note(64 * seconds, steps=64, envs=16)
    assert len(started) == count


@pytest.mark.parametrize(("steps_to_come", "count"), [(1000, 0), (100_000, 1)])
def test_a_long_run_starts_its_workers_after_one_rollout(steps_to_come, count, monkeypatch):
    started = []
    monkeypatch.setattr(env_workers, "EnvWorker", started.append)
    workers = env_workers.EnvWorkers(bytes, most=1)
    workers.note(64 * 400e-6, steps=64, envs=16, steps_to_come=steps_to_come)
    assert len(started) == count
