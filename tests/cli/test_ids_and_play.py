"""From an id alone to an agent, and from its folder to a table or a video."""

import csv
import importlib.util
import json
import sys

import pytest
from PIL import Image

import jaxcur
from jaxcur.envs import mujoco_setup
from jaxcur.experiments.loading import document_for_id, parsed_overrides
from jaxcur.training.evaluation import TargetEvaluation
from jaxcur.training.record import Measurement, RunRecord
from jaxcur.training.settings import LoopSettings
from tests.training.test_train import ladder, log_of


@pytest.mark.parametrize(
    ("typed", "domain", "env"),
    [
        ("CartPole-v1", "gymnasium", "CartPole-v1"),
        ("Hopper", "gymnasium", "Hopper"),
        ("my.envs:Reach-v0", "gymnasium", "my.envs:Reach-v0"),
        ("FetchPush-v4", "gymnasium", "FetchPush-v4"),
        ("gymnax/CartPole-v1", "gymnax", "CartPole-v1"),
        ("Breakout-MinAtar", "gymnax", "Breakout-MinAtar"),
        ("DoorKey-5x5", "minigrid", "DoorKey-5x5"),
        ("brax/ant", "brax", "ant"),
        ("Craftax-Symbolic-v1", "craftax", "Craftax-Symbolic-v1"),
    ],
)
def test_an_id_finds_its_domain(typed, domain, env):
    document = document_for_id(typed)
    assert (document["domain"], document["tasks"][0]["env"]) == (domain, env)


@pytest.mark.parametrize(
    ("typed", "missing", "message"),
    [
        ("CartPoll-v1", "", "did you mean 'CartPole-v1'"),
        ("jumanji/Snake-v1", "jumanji", r"pip install '.\[jumanji\]'"),
        ("PointMaze_UMaze-v3", "gymnasium_robotics", r"pip install '.\[robotics\]'"),
        ("nowhere:Reach-v0", "", "'nowhere' cannot be imported"),
    ],
)
def test_what_is_missing_is_named(typed, missing, message):
    if missing and importlib.util.find_spec(missing):
        pytest.skip("it is installed")
    with pytest.raises(jaxcur.InputError, match=message):
        jaxcur.load_experiment(typed)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[256, 256]", [256, 256]),
        ("False", False),
        ("relu", "relu"),
        ("3e-4", 3e-4),
        (".5", 0.5),
        ("[a,b]", ["a", "b"]),
        ("{a=1}", {"a": 1}),
    ],
)
def test_a_value_is_toml_or_text(text, value):
    assert parsed_overrides([f"key = {text}"]) == {"key": value}


def test_any_key_can_be_set(small_file):
    keys = {"agent.hidden": [4], "g": 3.0, "task.easier.g": [1.0], "max_steps": 7, "seed": 2}
    made = jaxcur.load_experiment("Pendulum-v1", overrides=keys)
    assert (made.agent.hidden, made.seed, made.family.family.axes) == ((4,), 2, {"g": [1, 3]})
    assert {task.max_steps for task in made.tasks} == {7}
    level = jaxcur.load_experiment("DoorKey-8x8", overrides={"size": 6, "metrics.threshold": 0.5})
    assert (level.family.family.axes["size"], level.goals.threshold) == ([5, 6], 0.5)
    assert (
        jaxcur.load_experiment(small_file, overrides={"tasks.0.episodes": 3}).tasks[0].length == 3
    )
    for key, message in [
        ("agent.hiden", "'hidden'"),
        ("G", "'G'"),
        ("tasks.x.g", "unknown task"),
        ("total_steps.x", "not a table"),
    ]:
        with pytest.raises(jaxcur.InputError, match=message):
            jaxcur.load_experiment("Pendulum-v1", overrides={key: 1})


def test_each_line_of_the_log_reaches_a_tracker(tmp_path, no_report):
    lines = []
    jaxcur.train(ladder(total_steps=400), trials=2, out=tmp_path, on_log=lines.append, workers=1)
    expected = [{"teacher": "auto", "trial": 1} | line for line in log_of(tmp_path / "auto-1")]
    assert [line for line in lines if line["trial"] == 1] == expected


def test_costly_evaluations_take_a_tenth_of_the_steps():
    experiment = jaxcur.load_experiment("Pendulum-v1", overrides={"max_steps": 1000})
    evaluation, record = TargetEvaluation(experiment, LoopSettings(), 0, 8192), RunRecord()
    while record.evaluated_at < experiment.total_steps:
        steps = evaluation.next_after(record.evaluated_at, record.evaluations)
        record.evaluations.append(Measurement(steps, 0, 10_000, 10))
    assert 0.08 < record.evaluation_steps / experiment.total_steps < 0.12


def test_evaluations_at_a_fixed_interval_need_no_look_at_the_earlier_ones():
    experiment = jaxcur.load_experiment("Pendulum-v1", overrides={"metrics.evaluate_steps": 2048})
    evaluation = TargetEvaluation(experiment, LoopSettings(), 0, 8192)
    earlier = iter([Measurement(0, 0, 10_000, 10)])
    due = [evaluation.next_after(steps, earlier) for steps in (-1, 0, 2047, 2048, 2**30)]
    assert due == [0, 2048, 2048, 4096, 2**30 + 2048]
    assert len(list(earlier)) == 1


@pytest.mark.slow
def test_an_agent_from_an_id_is_played(command, tmp_path, monkeypatch, no_report):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    keys = "--set=easier.attributes.force_mag=[20.0]", "--set=max_steps=100", "--keep_going"
    assert command("train", "CartPole-v1", "--total_steps=49152", *keys)[0] == 0

    def played(*flags):
        status, output, errors = command(
            "play", "runs/CartPole-v1", "--episodes=4", "--json", *flags
        )
        assert status == 0, errors
        return {row["task"]: row["mean_return"] for row in json.loads(output)["outcomes"]}

    assert played("--video=pole.gif")["CartPole-v1"] > 90 and Image.open("pole.gif").n_frames > 9
    assert played("--set=attributes.force_mag=0.0")["CartPole-v1"] < 70
    assert list(played("--axis=attributes.force_mag")) == [
        f"attributes.force_mag={x}" for x in (20, 10)
    ]
    assert played("--axis=max_steps=[5,8]", "--table=t.csv") == {"max_steps=5": 5, "max_steps=8": 8}
    rows = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert [row["mean_return"] for row in rows] == ["5.0", "8.0"]
    assert played("--experiment=gymnax/CartPole-v1")["CartPole-v1"] > 90
    for flag, message in [
        ("--experiment=Acrobot-v1", "for other observations"),
        ("--axis=gravity", "unknown axis"),
        ("--video=a.avi", "should end in"),
    ]:
        status, _, errors = command("play", "runs/CartPole-v1", flag)
        assert status == 2 and message in errors


@pytest.mark.parametrize(("found", "backend"), [("OSMesa", "osmesa"), ("EGL", "egl"), ("", None)])
def test_without_a_display_mujoco_draws_off_screen(found, backend, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr("os.environ", variables := {})
    monkeypatch.setattr("ctypes.util.find_library", lambda name: name == found)
    assert (mujoco_setup.choose_backend(), variables.get("MUJOCO_GL")) == (bool(backend), backend)
