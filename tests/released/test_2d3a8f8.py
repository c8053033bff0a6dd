"""Files that the release 2d3a8f8 wrote, from `experiments_2d3a8f8.py`. Never write them again.

Each zip's `answers.json` has what that release's policies and teachers did next. Nothing that is
trained here is compared with those answers, since another processor may round differently.
"""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import jaxcur
from tests.helpers import experiment_key
from tests.released import own_learners
from tests.released.experiments import PPO
from tests.released.experiments_2d3a8f8 import FOLDERS, TEACHERS, actions_of, teach

HERE = Path(__file__).parent
pytestmark = [
    pytest.mark.filterwarnings("ignore:task '.*'. the threshold is"),
    # The folders have digests of Python 3.11's bytecode.
    pytest.mark.filterwarnings("ignore:after an upgrade of Python or a library"),
]
POLICIES = ("box-15-to-30", "box-of-two", "pendulum", "discrete", "memory", "tiles", "minigrid")
QUICK_FOLDERS = ("ppo-explored", "python-learner")


def member(zip_name, name):
    with zipfile.ZipFile(HERE / zip_name) as archive:
        return archive.read(name)


def answers(zip_name):
    return json.loads(member(zip_name, "answers.json"))


def arrays_of(file):
    with np.load(file) as archive:
        return {name: array for name, array in archive.items() if name != "header"}


def header_of(file):
    with np.load(file) as archive:
        return json.loads(str(archive["header"]))


def lost_arrays(before, after):
    """Returns the names of the arrays whose contents are gone. A later format may rename them."""
    contents = {array.tobytes() for array in after.values()}
    return [name for name, array in before.items() if array.tobytes() not in contents]


def assert_acts_as_recorded(file, recorded):
    for kind, deterministic in [("likeliest", True), ("drawn", False)]:
        actions = actions_of(file, recorded["observations"], deterministic=deterministic)
        np.testing.assert_allclose(actions, recorded[kind], rtol=1e-4, atol=1e-5, err_msg=kind)


@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_of_format_3_acts_as_it_did(name, tmp_path):
    (file := tmp_path / "policy").write_bytes(member("policies-3.zip", f"{name}.npz"))
    assert header_of(file)["format"] == 3
    assert_acts_as_recorded(file, answers("policies-3.zip")[name])


@pytest.mark.parametrize("name", TEACHERS)
def test_a_teacher_of_format_2_opens_whole_and_proposes_what_it_would_have(name, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_bytes(member("teachers-2.zip", f"{name}.npz"))
    assert header_of(old)["format"] == 2
    _, method = TEACHERS[name]
    own_method = None if isinstance(method, str) else method
    jaxcur.Teacher.load(old, own_method).save(new)
    assert lost_arrays(arrays_of(old), arrays_of(new)) == []

    # The axes span 0.45 or more. Another processor moves a fitted value by a tiny share of that.
    expected = [pytest.approx(task, abs=1e-6) for task in answers("teachers-2.zip")[name]]
    for file in (old, new):
        teacher = jaxcur.Teacher.load(file, own_method)
        assert teacher.episodes == 280
        assert teach(teacher, 12) == expected


def folder_cases(names):
    slow = pytest.mark.slow
    return [pytest.param(name, marks=() if name in QUICK_FOLDERS else slow) for name in names]


def unpacked(name, tmp_path):
    """Returns the training folder, and the folder of its one run."""
    with zipfile.ZipFile(HERE / "training-2.zip") as archive:
        archive.extractall(tmp_path, [n for n in archive.namelist() if n.startswith(f"{name}/")])
    folder = tmp_path / name
    (run,) = folder.glob("*-0")
    assert header_of(run / "checkpoint.npz")["format"] == 2
    return folder, run


def go_on(name, folder, total_steps):
    """Returns the run's record. The secret that signed the one pickled agent no longer exists."""
    saved = FOLDERS[name]
    trust = name == "python-learner"
    training = jaxcur.train(
        saved.experiment(),
        saved.teacher,
        total_steps=total_steps,
        out=folder,
        workers=1,
        trust=trust,
    )
    return training.first


def log_of(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "name", folder_cases(name for name, saved in FOLDERS.items() if not saved.was_interrupted)
)
def test_a_training_folder_opens_whole(name, tmp_path, no_report):
    folder, run = unpacked(name, tmp_path)
    checkpoint, log = run / "checkpoint.npz", log_of(run)
    arrays, saved_record = arrays_of(checkpoint), header_of(checkpoint)["record"]
    # Without its agents' files, the run is restored from its checkpoint and saved again.
    for file in [*folder.rglob("*policy.npz"), *folder.rglob("*agent.pickle")]:
        file.unlink()

    record = go_on(name, folder, FOLDERS[name].total_steps)

    assert record.steps == saved_record["steps"]
    assert record.exploration_steps == saved_record["exploration_steps"]
    assert log_of(run) == log
    # Another Python may pickle the same agent in other bytes.
    arrays = {key: array for key, array in arrays.items() if not key.endswith("/pickle")}
    assert lost_arrays(arrays, arrays_of(checkpoint)) == []
    if name == "python-learner":
        # Its agent is its count of episodes, of 5 steps each.
        assert pickle.loads((run / "last-agent.pickle").read_bytes()) == 210 // 5
    else:
        for file, recorded in answers("training-2.zip")[name].items():
            assert_acts_as_recorded(run / file, recorded)


# Sarsa's ε follows the budget, so only its interrupted run has steps left to take.
@pytest.mark.parametrize("name", folder_cases(name for name in FOLDERS if name != "sarsa"))
def test_a_training_folder_goes_on(name, tmp_path, no_report):
    folder, run = unpacked(name, tmp_path)
    saved_record, log = header_of(run / "checkpoint.npz")["record"], log_of(run)
    budget = FOLDERS[name].total_steps
    if not FOLDERS[name].was_interrupted:
        budget *= 2

    record = go_on(name, folder, budget)

    assert budget - PPO["envs"] * PPO["horizon"] < record.steps <= budget
    assert not record.diverged
    kept, added = log_of(run)[: len(log)], log_of(run)[len(log) :]
    assert kept == log
    assert all(entry["steps"] > saved_record["steps"] for entry in added)
    assert "training" in {entry["kind"] for entry in added}
    if name.endswith("explored"):
        assert record.exploration_steps >= saved_record["exploration_steps"] > 0
        assert record.exploration.solutions >= saved_record["exploration"]["solutions"] > 0


def test_a_pickled_agent_that_another_user_signed_needs_trust(tmp_path, no_report):
    folder, run = unpacked("python-learner", tmp_path)
    assert header_of(run / "checkpoint.npz")["signature"]
    saved = FOLDERS["python-learner"]
    with pytest.raises(jaxcur.InputError, match="--trust"):
        jaxcur.train(saved.experiment(), saved.teacher, total_steps=saved.total_steps, out=folder)


def test_a_folder_of_an_id_is_played_with_no_experiment(tmp_path):
    folder, _ = unpacked("gymnasium-pendulum", tmp_path)
    (outcome,) = jaxcur.play(folder, episodes=2).outcomes
    assert (outcome.task, outcome.episodes, outcome.mean_length) == ("Pendulum-v1", 2, 200)


@pytest.mark.filterwarnings("ignore::jaxcur.ResultWarning")
@pytest.mark.parametrize("name", own_learners.SEARCHES)
def test_results_of_a_users_own_class_are_found_under_the_same_keys(name, monkeypatch):
    monkeypatch.setattr("jaxcur.storage.libraries._installed", lambda package: ["1"])
    expected = json.loads((HERE / "keys-of-own-learners.json").read_text())[name]
    assert experiment_key(own_learners.SEARCHES[name]()) == expected
