"""A task has one time limit, and a threshold or goal beyond reach gets a warning."""

import gymnasium
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.gymnasium.task_env import TaskEnv
from jaxcur.search.experiment import SearchExperiment
from jaxcur.search.report.caveats import caveats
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
    assert car.max_steps == 50 and "own limit is 200" in caveats(SearchExperiment([car], "t"))[0]


def test_minigrids_reward_follows_the_tasks_limit():
    domain = jaxcur.MiniGrid.create("Empty-5x5", levels=1)
    task = jaxcur.Task("t", domain, steps=1, max_steps=1000)
    assert task.domain.training.pool.limit.item() == task.domain.original().max_steps == 1000
    assert task.best_possible == pytest.approx(1 - 0.9 * 5 / 1000)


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
        (lambda: jaxcur.MiniGrid.create("MultiRoom-N6", levels=1), {}, "0.8, .* above 0.651"),
        (lambda: gym("Taxi"), {}, "is 8, .* above 7.93"),
        (lambda: gym("FrozenLake-v1", reward_schedule=[100, -1, 0]), {}, "for other rewards"),
        (lambda: gym("MountainCar-v0"), {"max_steps": 100}, "every episode of 100 steps"),
        (lambda: grid("A.T"), {"until": 200}, "until is 200, .* above 199"),
        (lambda: grid("A.T"), {"metrics": {"threshold": 200}}, "threshold is 200"),
        (lambda: gym("FrozenLake-v1", is_slippery=False), {"max_steps": 4}, "6 steps away"),
    ],
)
def test_what_cannot_be_reached_gets_a_warning(domain, task, message):
    with pytest.warns(jaxcur.ResultWarning, match=message):
        alone(domain(), **task)


def test_an_id_without_a_version_says_what_is_wrong_with_v0():
    with pytest.warns(jaxcur.ResultWarning, match="cannot be solved; name .*Full-v1"):
        assert jaxcur.MiniGrid.create("ObstructedMaze-Full").env.endswith("v0")
    jaxcur.MiniGrid.create("ObstructedMaze-Full-v0")


def test_a_key_in_a_box_can_be_in_hand():
    domain = jaxcur.MiniGrid.create("ObstructedMaze-1Dlh", levels=20, key_in_hand=True)
    assert set(np.ravel(domain.training.pool.carried) & 15) == {5}
