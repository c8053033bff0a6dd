"""Demonstrations, from a file and from Minari."""

import json

import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import jaxcur
from jaxcur.training.demos import read_demos
from jaxcur.training.settings import for_training
from tests.exploration.tasks import LOCK_SOLUTION, Corridor, Lock, experiment

WIN = {"seed": 0, "actions": LOCK_SOLUTION}
THROUGH_THE_CORRIDOR = [[0, 1]] * 16 + [[1, 0]] * 16 + [[0, -1]] * 20


def read(source, given=None, teachers=("explore",)):
    return read_demos(source, for_training(given or experiment(Lock(), 50_000)), teachers)


def test_auto_learns_from_a_demonstration_with_no_exploring_and_the_folder_keeps_it(tmp_path):
    (file := tmp_path / "demos.json").write_text(json.dumps([WIN]))
    given = experiment(Lock(), 100_000, learning_rate=0.01)
    record = jaxcur.train(given, demos=file, out=tmp_path / "run").first
    assert record.solved_at and record.exploration_steps == 12
    with pytest.raises(jaxcur.InputError, match="differs in the demonstrations"):
        jaxcur.train(given, out=tmp_path / "run")


def test_lines_with_a_byte_order_mark_are_read_and_failures_left_out(tmp_path):
    lines = [WIN, {"seed": 1, "actions": [2, 2]}]
    text = "\r\n".join(map(json.dumps, lines)) + "\r\n\r\n"
    (file := tmp_path / "demos.jsonl").write_text(text, encoding="utf-8-sig")
    with pytest.warns(jaxcur.ResultWarning, match="1 of 2 demonstrations"):
        (demo,), steps = read(file)
    assert demo.variables[:, 0].tolist() == [*range(12)] and steps == 14


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[{", "not JSON"),
        ([], "no episodes"),
        ([WIN, {"actions": [0]}], "episode 2: .*seed"),
        ([{"seed": 0, "actions": [0, 3]}], "no action 3, which is in step 2"),
        ([{"seed": 0, "actions": [[0, 1]]}], "should be a number"),
        ([{"seed": 0, "actions": [0]}], "none of its 1 episodes reaches the goal"),
    ],
)
def test_a_bad_file_is_refused(content, message, tmp_path):
    file = tmp_path / "demos.json"
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(jaxcur.InputError, match=message):
        read(file)


def test_demonstrations_need_a_teacher_that_imitates_and_keep_off_held_out_levels(tmp_path):
    (file := tmp_path / "demos.json").write_text(json.dumps(WIN | {"seed": 1_000_003}))
    with pytest.raises(jaxcur.InputError, match="only the teachers auto and explore"):
        read(file, teachers=["none"])
    with pytest.raises(jaxcur.InputError, match="held out"):
        read(file, jaxcur.load_experiment("Empty-5x5"))


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_minari_gives_what_a_file_of_the_same_episode_does(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, actions = Corridor(), np.float32(THROUGH_THE_CORRIDOR)
    seen, rewards = [env.reset(seed=3)[0]], []
    while not any(rewards):
        observation, reward, *_ = env.step(actions[len(rewards)])
        seen, rewards = [*seen, observation], [*rewards, reward]
    ends = {"terminations": np.bool_(rewards), "truncations": np.zeros(len(rewards), bool)}
    episode = EpisodeBuffer(
        observations=np.array(seen), actions=actions[: len(rewards)], rewards=rewards, **ends
    )
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers("mine/corridor-v0", [episode], **spaces)
    (file := tmp_path / "a.json").write_text(json.dumps({"seed": 3, "actions": actions.tolist()}))
    given = experiment(Corridor, 50_000, 80)
    (replayed,), steps = read(file, given)
    for source in ("mine/corridor-v0", tmp_path / "mine" / "corridor-v0"):
        (stored,), no_steps = read(source, given)
        np.testing.assert_equal(stored[:3], replayed[:3])
    assert (steps, no_steps) == (len(rewards), 0)
    with pytest.raises(jaxcur.InputError, match="not those of the task"):
        read("mine/corridor-v0", experiment(jaxcur.Gymnasium.create("Pendulum-v1"), 50_000))
    with pytest.raises(jaxcur.InputError, match="minari download mine/other-v0"):
        read("mine/other-v0", given)
