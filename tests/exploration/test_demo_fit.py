"""Demonstrations are replayed as they were recorded, and judged as training would judge them."""

import json

import gymnasium
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import jaxcur
from jaxcur.training.demos import read_demos
from jaxcur.training.settings import for_training
from tests.exploration.tasks import experiment


class Echo(gymnasium.Env):
    """Pays its action, and shows the bytes of that. If `strict`, it insists on its Box."""

    observation_space = gymnasium.spaces.Box(0, 8, (1,))

    def __init__(self, dtype, strict):
        self.action_space, self.strict = gymnasium.spaces.Box(-0.7, 0.7, (1,), dtype), strict

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space or not self.strict
        return np.float32([action.itemsize]), float(action[0]), False, False, {}


def read(source, given):
    return read_demos(source, for_training(given), ["explore"]).episodes


def written(episodes, folder):
    (file := folder / "demos.json").write_text(json.dumps(episodes))
    return file


@pytest.mark.parametrize(
    ("dtype", "strict", "recorded", "replayed"),
    [
        ("float32", False, 1 / 3, np.float64(1 / 3)),
        ("float32", True, 1 / 3, np.float32(1 / 3)),
        ("float32", False, 0.1, np.float32(0.1)),
        ("float32", False, float(np.float32(0.1)), np.float32(0.1)),
        ("float64", True, 0.1, np.float64(0.1)),
        ("float64", True, 5, np.float64(0.7)),
    ],
)
def test_an_action_is_replayed_to_its_last_bit(dtype, strict, recorded, replayed, tmp_path):
    given = experiment(jaxcur.Gymnasium.create(Echo, dtype=dtype, strict=strict), 50_000)
    (demo,) = read(written([{"seed": 0, "actions": [[recorded], [0]]}], tmp_path), given)
    assert (demo.total, demo.variables[1, 0]) == (float(replayed), replayed.itemsize)


def lake(**overrides):
    return jaxcur.load_experiment("FrozenLake-v1", overrides={"is_slippery": False, **overrides})


def test_the_experiments_own_success_decides(tmp_path):
    into_a_hole, against_a_wall = [1, 2], [0, 0, 0]
    episodes = [{"seed": 0, "actions": actions} for actions in (into_a_hole, against_a_wall)]
    with pytest.warns(jaxcur.ResultWarning, match="1 of 2 demonstrations"):
        (demo,) = read(written(episodes, tmp_path), lake(**{"metrics.success": "terminated"}))
    assert (demo.actions.tolist(), demo.total) == (into_a_hole, np.inf)


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_minari_has_to_be_of_the_tasks_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = EpisodeBuffer(
        observations=np.array([0, 1]),
        actions=np.array([2]),
        rewards=[0.0],
        terminations=[False],
        truncations=[True],
    )
    minari.create_dataset_from_buffers("small-v0", [episode], env="FrozenLake-v1")
    minari.create_dataset_from_buffers("large-v0", [episode], env="FrozenLake8x8-v1")
    assert read("small-v0", lake())[0].variables.tolist() == [[0, 0]]
    with pytest.raises(jaxcur.InputError, match="recorded in FrozenLake8x8-v1"):
        read("large-v0", lake())
    with pytest.raises(jaxcur.InputError, match="its observations are not those"):
        read("small-v0", lake(map_name="8x8"))
    with pytest.raises(jaxcur.InputError, match="none of its 1 episodes reaches the goal"):
        read("small-v0", lake(**{"metrics.success": "terminated"}))
