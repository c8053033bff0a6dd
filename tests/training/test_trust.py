"""Code that a folder names or holds runs only for the user who trained or trusted it."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import jaxcur
from jaxcur.experiments.experiment import Origin
from jaxcur.training.folder import hide_untrusted_modules, origin_to_play, trust_origin
from tests.training.test_train import ladder


@pytest.fixture(autouse=True)
def _new_user(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_state_dir", lambda name: tmp_path / "user")


def shared_folder(path, task=(), **keys):
    """Returns the origin of a new folder, whose module `extra` leaves a file when it runs."""
    path.mkdir()
    (path / "policy.npz").touch()
    (path / "extra.py").write_text("open(__file__ + '.ran', 'w').close()")
    row = {"name": "a:b", "env": "CartPole-v1", "steps": 1024, **dict(task)}
    document = {"domain": "gymnasium", "final": "a:b", "agent": {"kind": "ppo"}, "tasks": [row]}
    origin = Origin("t", document | keys, False)
    (path / "training.json").write_text(json.dumps({"format": 2, "origin": origin}))
    return origin


@pytest.mark.parametrize(
    "keys",
    [
        {"task": {"env": "extra:CartPole-v1"}},
        {"task": {"wrappers": ["extra.Wrapper"]}},
        {"task": {"wrappers": [{"name": "os:getenv"}]}},
        {"task": {"wrappers": ["gymnasium.wrappers:rendering.os.getenv"]}},
        {"task": {"easier": {"env": ["extra:CartPole-v1"]}}},
        {"domain": "extra:make"},
        {"agent": {"kind": "extra:Learner"}},
        {"agent": {"kind": "ppo", "network": {"name": "extra:Net"}}},
        {"agent": {"kind": "sb3", "policy_kwargs": {"activation_fn": "extra:F"}}},
        {"metrics": {"success": "extra:"}},
    ],
)
def test_play_runs_nothing_that_a_strangers_folder_names(keys, tmp_path, monkeypatch, command):
    shared_folder(tmp_path / "run", **keys)
    monkeypatch.chdir(tmp_path / "run")
    status, _, errors = command("play", ".")
    assert status == 2 and "add --trust" in errors
    sys.path.append(str(Path.cwd()))
    with pytest.raises(jaxcur.InputError, match="add --trust"):
        jaxcur.play("policy.npz")
    assert not Path("extra.py.ran").exists()


@pytest.mark.parametrize(
    "task",
    [{}, {"env": "gymnasium:CartPole-v1"}, {"wrappers": ["ClipReward", "minigrid.wrappers:Abc"]}],
)
def test_a_folder_that_names_only_libraries_needs_no_trust(task, tmp_path):
    origin = shared_folder(tmp_path / "run", task)
    assert origin_to_play(tmp_path / "run" / "policy.npz", trust=False) == origin


def test_trust_is_given_once_and_to_one_folder(tmp_path, monkeypatch, command):
    origin = shared_folder(tmp_path / "run", {"env": "extra:CartPole-v1"})
    shutil.copytree(tmp_path / "run", tmp_path / "other")
    monkeypatch.chdir(tmp_path / "run")
    command("play", ".", "--trust")
    assert Path("extra.py.ran").exists()
    assert origin_to_play(Path("policy.npz"), trust=False) == origin
    with pytest.raises(jaxcur.InputError, match="add --trust"):
        origin_to_play(tmp_path / "other" / "policy.npz", trust=False)


def test_ones_own_experiment_plays_from_a_copy_but_without_the_copys_modules(tmp_path):
    own, copy = tmp_path / "run", tmp_path / "copy"
    origin = shared_folder(own, {"env": "extra:CartPole-v1"})
    trust_origin(own, origin)
    shutil.copytree(own, copy)
    assert origin_to_play(copy / "auto-0" / "policy.npz", trust=False) == origin
    sys.path += [str(own), str(copy)]
    hide_untrusted_modules(own)
    hide_untrusted_modules(copy)
    assert str(own) in sys.path and str(copy) not in sys.path


def test_a_finished_folder_needs_trust_only_once(tmp_path, monkeypatch, no_report):
    setup, out = ladder(total_steps=400), tmp_path / "run"
    first = jaxcur.train(setup, ["auto", "none"], out=out, workers=1)
    monkeypatch.setattr("platformdirs.user_state_dir", lambda name: tmp_path / "another user")
    with pytest.raises(jaxcur.InputError, match="--trust"):
        jaxcur.train(setup, out=out)
    jaxcur.train(setup, out=out, trust=True)
    assert jaxcur.train(setup, ["auto", "none"], out=out).agent == first.agent
