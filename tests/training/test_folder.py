"""A folder keeps its best agent and its user's files, and answers only for what made it."""

import pickle
import platform
from typing import ClassVar

import gymnasium
import numpy as np
import pytest

import jaxcur
from jaxcur.training import worker_job
from jaxcur.training.folder import read_checkpoint
from tests.training.test_train import PPO, Climber, Second, ladder, log_of, street

pytestmark = pytest.mark.usefixtures("no_report")


class Forgetful(Climber):
    """The agent is its count of episodes. It is good for a while, and then collapses."""

    def train_episodes(self, count, tasks, random):
        return count + len(tasks), [jaxcur.Episode(0, 5, 0)] * len(tasks)

    def evaluate(self, count, task, random, episodes):
        return float(50 <= count < 300)


def agent(path):
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("threshold", [1, 2], ids=["solved", "unsolved"])
def test_a_collapse_does_not_replace_the_best_agent(threshold, tmp_path):
    setup = ladder(jaxcur.PythonLearner(Forgetful()), total_steps=3000, threshold=threshold)
    jaxcur.train(setup, "frontier", out=tmp_path)
    result = jaxcur.train(setup, "frontier", out=tmp_path, keep_going=True)
    assert 50 <= result.agent == agent(tmp_path / "agent.pickle") < 300
    assert (result.first.final_return, agent(tmp_path / "last-agent.pickle")) == (1, 600)
    assert "The best agent is from" in result.verdict


def test_a_second_teacher_or_a_damaged_copy_does_not_replace_it(tmp_path):
    jaxcur.train(ladder(), out=tmp_path)
    assert jaxcur.train(ladder(), "none", out=tmp_path).best_run == "auto-0"
    assert agent(tmp_path / "agent.pickle") == 80
    (tmp_path / "auto-0" / "agent.pickle").write_bytes(b"\0")
    jaxcur.train(ladder(), out=tmp_path)
    assert agent(tmp_path / "agent.pickle") == agent(tmp_path / "auto-0" / "agent.pickle") == 80


def test_an_interrupted_run_leaves_an_agent_and_its_budget_may_shrink(tmp_path, monkeypatch):
    class Interrupted(Forgetful):
        def train_episodes(self, count, tasks, random):
            if count >= 200:
                raise KeyboardInterrupt
            return super().train_episodes(count, tasks, random)

    monkeypatch.setattr(worker_job, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(worker_job, "_WORK_FOR_A_CHECKPOINT", 0)
    setup = ladder(jaxcur.PythonLearner(Interrupted()), total_steps=10**9, threshold=2)
    with pytest.raises(KeyboardInterrupt):
        jaxcur.train(setup, "frontier", out=tmp_path, workers=1)
    assert agent(tmp_path / "agent.pickle") >= 50
    shorter = jaxcur.train(setup, "frontier", out=tmp_path, total_steps=1000, workers=1)
    assert shorter.first.steps == 1000


class Glitch(gymnasium.Env):
    """One number is wrong, once an instance has taken more steps than a probe does."""

    metadata: ClassVar = {}
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, reward=0.0, seen=0.0):
        self.late, self.steps = (np.float32([seen]), reward), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        return *(self.late if self.steps > 300 else (np.float32([0]), 0.0)), True, False, {}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"reward": np.nan}, "a reward is NaN"),
        pytest.param({"seen": np.inf}, "an observation is", marks=pytest.mark.slow),
        pytest.param({"seen": np.nan}, "an observation is", marks=pytest.mark.slow),
    ],
)
def test_a_number_that_is_not_finite_is_named(keys, cause):
    task = jaxcur.Task("t", jaxcur.Gymnasium.create(Glitch, **keys), steps=65536)
    with pytest.raises(jaxcur.TrainingError, match=cause):
        jaxcur.train(jaxcur.Experiment([task], "t", agent=PPO), "none", workers=1)


@pytest.mark.parametrize("name", ["values.csv", "policy.npz", "report.html", "auto-0/log.jsonl"])
def test_a_users_own_file_is_left_alone(name, tmp_path):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("mine")
    with pytest.raises(jaxcur.InputError, match="is from something else"):
        jaxcur.train(ladder(), out=tmp_path)
    assert path.read_text() == "mine"


def test_edited_code_and_another_order_are_another_experiment(tmp_path, monkeypatch):
    setup = street({}, 480)
    jaxcur.train(setup, Second, out=tmp_path)
    for owner, name, value, message in [
        (type(setup.tasks[0].domain), "observe", lambda self, state: state, "the environment"),
        (Second, "weights", lambda self: np.ones(self.family.size), "the teacher Second"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            with pytest.raises(jaxcur.InputError, match=f"the code of {message} has changed"):
                jaxcur.train(setup, Second, out=tmp_path)
    jaxcur.train(ladder(levels=[0, 1, 2], total_steps=100), out=tmp_path / "ordered")
    with pytest.raises(jaxcur.InputError, match="the order of the tasks"):
        jaxcur.train(ladder(levels=[1, 0, 2], total_steps=100), out=tmp_path / "ordered")


def test_an_upgrade_locks_no_folder(tmp_path, monkeypatch):
    first = jaxcur.train(street({}, 480), out=tmp_path)
    monkeypatch.setattr("jaxcur.storage.libraries._installed", lambda package: ["99"])
    monkeypatch.setattr(platform, "python_version_tuple", lambda: ("3", "99", "0"))
    assert jaxcur.train(street({}, 480), out=tmp_path).teachers == first.teachers


def test_another_users_pickle_opens_only_on_trust(tmp_path, monkeypatch):
    jaxcur.train(ladder(total_steps=400), out=tmp_path / "run")
    monkeypatch.setattr("platformdirs.user_state_dir", lambda name: tmp_path / "other")
    assert not read_checkpoint(tmp_path / "run" / "auto-0").is_safe
    for steps in (400, 800):
        with pytest.raises(jaxcur.InputError, match="--trust"):
            jaxcur.train(ladder(total_steps=steps), out=tmp_path / "run")
    assert (
        jaxcur.train(ladder(total_steps=800), out=tmp_path / "run", trust=True).first.steps == 800
    )
    assert read_checkpoint(tmp_path / "run" / "auto-0").is_safe


@pytest.mark.slow
def test_a_damaged_line_of_the_log_is_skipped(tmp_path):
    pytest.importorskip("tensorboard")
    jaxcur.train(ladder(total_steps=400), out=tmp_path)
    log, entries = tmp_path / "auto-0" / "log.jsonl", log_of(tmp_path / "auto-0")
    log.write_bytes(bytes(20) + log.read_bytes()[20:])
    jaxcur.train(ladder(total_steps=400), out=tmp_path, tensorboard=True)
    assert list(log.parent.glob("events.*")) and len(log.read_bytes().splitlines()) == len(entries)
