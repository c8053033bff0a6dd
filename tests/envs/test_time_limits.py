"""A task has one time limit, and a threshold or goal beyond reach gets a warning."""

import gymnasium
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.gymnasium.task_env import TaskEnv
from jaxcur.envs.minigrid.original import level_of
from jaxcur.envs.return_bounds import best_possible
from tests.helpers import grid

gym = jaxcur.Gymnasium.create


def alone(domain, **task):
    metrics = task.pop("metrics", {})
    task = jaxcur.Task("t", domain, **{"steps": 100} | task)
    return jaxcur.Experiment([task], "t", metrics=metrics)


def episode_length(task, action=0):
    env, length = TaskEnv([task], None), 1
    env.reset(seed=0)
    while not any(env.step(action)[2:4]):
        length += 1
    return length


@pytest.mark.parametrize("limit", [30, 500])
@pytest.mark.parametrize(
    "domain",
    [
        lambda: gym("MountainCar-v0"),
        lambda: gym(lambda: gymnasium.make("MountainCar-v0")),
        lambda: gym("MountainCar-v0", wrappers=[{"name": "TimeLimit", "max_episode_steps": 90}]),
        lambda: gym("MiniGrid-Empty-5x5-v0"),
        lambda: gym("BabyAI-GoToRedBallNoDists-v0"),
    ],
    ids=["id", "function", "wrapper", "minigrid", "babyai"],
)
def test_the_tasks_limit_reaches_the_environment(domain, limit):
    assert episode_length(jaxcur.Task("t", domain(), steps=1, max_steps=limit)) == limit


def test_a_limit_that_is_set_at_reset_or_as_a_parameter_is_the_default():
    assert jaxcur.Task("t", gym("BabyAI-GoToRedBallNoDists-v0"), steps=1).max_steps == 64
    pole = jaxcur.Gymnax.create("CartPole-v1", max_steps_in_episode=300)
    assert jaxcur.Task("t", pole, episodes=1).max_steps == 300
    car = jaxcur.Task("t", jaxcur.Gymnax.create("MountainCar-v0"), episodes=1)
    assert car.max_steps == jaxcur.Task("t", jaxcur.MountainCar.create(), steps=1).max_steps == 200


class Shift(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length, **attributes):
        vars(self).update(attributes, length=length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return 0, {}

    def step(self, action):
        self.clock += 1
        return 0, 0.0, self.clock == self.length, False, {}


@pytest.mark.parametrize(
    ("keys", "limit"),
    [({"length": 1200}, 1200), ({"length": -1}, 1000), ({"length": 5, "horizon": 3000}, 3000)],
)
def test_an_environment_that_ends_its_own_episodes_is_not_cut_short(keys, limit):
    assert jaxcur.Task("t", gym(Shift, **keys), steps=1).max_steps == limit


def test_minigrids_reward_follows_the_tasks_limit():
    domain = jaxcur.MiniGrid.create("Empty-5x5", levels=1)
    task = jaxcur.Task("t", domain, steps=1, max_steps=1000)
    assert task.domain.training.pool.limit.item() == task.domain.original().max_steps == 1000
    assert best_possible(task) == pytest.approx(1 - 0.9 * 5 / 1000)


@pytest.mark.parametrize(("limit", "best"), [(20, 0.199), (100, 0.744), (1000, 0.824)])
def test_the_optimum_is_within_the_tasks_limit(limit, best):
    experiment = alone(gym("FrozenLake-v1"), max_steps=limit, metrics={"threshold": 0.1})
    assert experiment.goals.regret_target == pytest.approx(best, abs=1e-3)


def test_a_threshold_for_staying_alive_follows_a_lower_limit():
    thresholds = [alone(gym("CartPole-v1"), max_steps=n).goals.threshold for n in (200, 500, 900)]
    assert thresholds == [190, 475, 475]


@pytest.mark.parametrize(
    ("domain", "task", "message"),
    [
        (lambda: grid("A.T"), {"until": 200}, "until is 200, .* above 199"),
        (lambda: grid("A.T"), {"metrics": {"threshold": 200}}, "threshold is 200"),
        (lambda: gym("FrozenLake-v1", is_slippery=False), {"max_steps": 4}, "6 steps away"),
    ],
)
def test_what_cannot_be_reached_gets_a_warning(domain, task, message):
    with pytest.warns(jaxcur.ResultWarning, match=message):
        alone(domain(), **task)


def test_a_default_threshold_can_be_reached():
    assert alone(gym("Taxi")).goals.threshold == 7.53  # Registered as 8, and the optimum is 7.93.
    assert alone(jaxcur.MiniGrid.create("MultiRoom-N6", levels=1)).goals.threshold == 0.5


def scaled_pole():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: 30 * r)


@pytest.mark.parametrize(
    ("domain", "limit", "threshold"),
    [
        (lambda: gym(scaled_pole), None, None),
        (lambda: gym(scaled_pole, score_reward="own"), None, 475),
        (
            lambda: gym("FrozenLake8x8-v1", wrappers=[{"name": "ClipReward", "max_reward": 0.1}]),
            9,
            None,
        ),
        (lambda: gym("FrozenLake-v1", reward_schedule=[100, -1, 0]), None, None),
        (lambda: gym("MountainCar-v0"), 100, None),
        (lambda: gym("MountainCar-v0"), 150, -110),
    ],
)
def test_a_registered_threshold_is_for_the_environments_own_reward(domain, limit, threshold):
    assert jaxcur.Task("t", domain(), steps=1, max_steps=limit).spec.solved_at == threshold


def test_an_id_without_a_version_is_the_latest():
    assert jaxcur.MiniGrid.create("ObstructedMaze-Full").env.endswith("Full-v1")
    assert jaxcur.MiniGrid.create("ObstructedMaze-Full-v0").env.endswith("Full-v0")


@pytest.mark.parametrize("name", ["2Dl-v0", "2Dlhb-v1", "Full-v1"])
def test_the_key_in_hand_opens_the_room_with_the_prize(name):
    domain = jaxcur.MiniGrid.create(f"ObstructedMaze-{name}", levels=12, key_in_hand=True)
    env, pool = domain.original(), domain.training.pool
    for seed in range(12):
        env.reset(seed=seed)
        doors = env.room_from_pos(*env.obj.cur_pos).doors
        assert env.carrying.color in [door.color for door in doors if door]
        level = level_of(env)
        assert level.carried == pool.carried[0, seed] and (level.cells == pool.cells[0, seed]).all()


def test_a_key_in_a_box_can_be_in_hand():
    domain = jaxcur.MiniGrid.create("ObstructedMaze-1Dlh", levels=20, key_in_hand=True)
    assert set(np.ravel(domain.training.pool.carried) & 15) == {5}


def test_a_level_without_reward_keeps_its_threshold():
    assert jaxcur.load_experiment("Playground").goals.threshold == 0.8
