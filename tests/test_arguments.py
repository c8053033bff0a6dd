"""Keys that go on to someone else's constructor."""

import gymnasium
import numpy as np
import pytest

import jaxcur
from jaxcur.arguments import check_names, converted
from tests.envs.test_gymnasium import Sign
from tests.envs.test_time_limits import alone
from tests.helpers import grid, small


def typed(size: int = 1, rate: float = 0.1, place: tuple[int, int] | None = None, mode="a", n=3):
    pass


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"size": 1e4, "n": 2.0}, {"size": 10_000, "n": 2}),
        ({"rate": 1.0, "n": 2.5}, {"rate": 1.0, "n": 2.5}),
        ({"place": [1, 2], "mode": "3"}, {"place": (1, 2), "mode": "3"}),
    ],
)
def test_values_take_the_type_that_is_wanted(given, expected):
    assert repr(converted(typed, given)) == repr(expected)


class Swallowing(Sign):
    def __init__(self, length=5, **others):
        super().__init__()


class Forwarding(Sign):
    def __init__(self, length=5, **others):
        super().__init__(**others)


def test_a_key_that_is_swallowed_is_refused_and_one_that_is_passed_on_is_not():
    with pytest.raises(jaxcur.InputError, match="ignores it; did you mean 'length'"):
        jaxcur.Gymnasium.create(Swallowing, lenght=2)
    assert jaxcur.Gymnasium.create(Forwarding, pay=2).make_env().pay == 2
    check_names(lambda **others: Sign(**others), ["pay"])


@pytest.mark.parametrize(
    ("create", "env", "keys", "message"),
    [
        (jaxcur.Gymnasium.create, "Pendulum-v1", {"g": "3.7"}, "g: '3.7' is text"),
        (jaxcur.Gymnasium.create, "FrozenLake-v1", {"is_slippery": "false"}, "is text"),
        (jaxcur.Gymnasium.create, "CartPole-v1", {"attributes": {"gravty": 1}}, "'gravity'"),
        (jaxcur.Gymnasium.create, Sign, {"wrappers": [{"name": "ClipReward", "max": 1}]}, "'max'"),
        (jaxcur.Gymnasium.create, "CartPole-v1", {"max_steps": 5}, "belongs to the Task"),
        (jaxcur.MiniGrid.create, "Empty-5x5", {"size": "7"}, "size: '7' is text"),
        (jaxcur.Gymnax.create, "DeepSea-bsuite", {"size": "4"}, "size: '4' is text"),
    ],
)
def test_what_is_refused(create, env, keys, message):
    with pytest.raises(jaxcur.InputError, match=message):
        create(env, **keys)


def test_minigrid_takes_lists_and_whole_floats():
    domain = jaxcur.MiniGrid.create("Empty-5x5", levels=1, agent_start_pos=[2, 3], size=8.0)
    assert (domain.training.pool.x.item(), domain.training.pool.y.item()) == (2, 3)
    assert jaxcur.MiniGrid.create("FourRooms", agent_pos=[3, 3]).sample.pool.x.max() == 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: jaxcur.MiniGrid.create("Empty-5x5", max_episode_steps=20),
        lambda: alone(jaxcur.MiniGrid.create("Empty-5x5", key_in_hand=True)),
        lambda: alone(jaxcur.MiniGrid.create("Empty-5x5", doors="open")),
        lambda: alone(jaxcur.Gymnasium.create("CartPole-v1", max_episode_steps=9), max_steps=20),
        lambda: alone(grid("A.T"), steps=None, episodes=3, until=1),
        lambda: small(agent={"kind": "ppo"}, transfer="layerwise"),
        lambda: small(agent={"kind": "ppo", "colours": True}),
    ],
)
def test_a_key_with_no_effect_is_refused(make):
    with pytest.raises(jaxcur.InputError, match="has no effect"):
        make()


def test_options_reach_reset_and_attributes_the_environment():
    keys = {"options": {"x_init": 0.01, "y_init": 0.01}, "attributes": {"m": 3.0}}
    env = jaxcur.Gymnasium.create("Pendulum-v1", **keys).make_env()
    assert abs(env.reset(seed=1)[0][1:]).max() <= 0.01 and env.m == 3


def test_an_environment_that_cannot_step_is_refused_before_training():
    domain = jaxcur.Gymnasium.create(Sign, pay=None)
    with pytest.raises(jaxcur.InputError, match=r"cannot take a step: TypeError"):
        jaxcur.Evaluator(jaxcur.Experiment([jaxcur.Task("t", domain, 1)], "t"))


@pytest.mark.parametrize(
    ("sizes", "feature"), [((2, 4), 0.25), ((2, np.inf), 1), ((1e9, 1e9), 1), ((8, 8), 0.125)]
)
def test_ppo_sees_one_state_as_one_and_two_as_two(sizes, feature):
    def bounded(size):
        env = gymnasium.make("Pendulum-v1", g=0.0, max_episode_steps=2)
        env = gymnasium.wrappers.TransformObservation(env, lambda seen: seen[:2], None)
        env.observation_space = gymnasium.spaces.Box(-size, size, (2,))
        return env

    domains = [jaxcur.Gymnasium.create(bounded, size=size) for size in sizes]
    tasks = [jaxcur.Task(str(n), domain, steps=1024) for n, domain in enumerate(domains)]
    learner = jaxcur.PPO(tasks)
    seen = [learner._features(task).dense(np.ones(2), np)[0] for task in tasks]
    assert seen == [feature] * 2
