"""By default, a final task with chance in it is evaluated on enough episodes."""

import jax
import jax.numpy as jnp
import pytest

import jaxcur
from jaxcur.search.planning import Planner
from jaxcur.storage.migrations import stores
from tests.helpers import experiment_key


class Slide:
    """It is continuous, so its states cannot be listed."""

    actions = ("back", "ahead")
    variables = (jaxcur.Variable("x", -9, 9),)

    def reset(self, key):
        return jnp.float32(0)

    def step(self, key, x, action):
        return x + 0.3 * action, jnp.float32(-1), x > 1

    def observe(self, x):
        return x[None]


class Lottery(Slide):
    """Whatever an agent does, it wins three episodes in ten."""

    def step(self, key, x, action):
        return x, jnp.float32(jax.random.uniform(key) < 0.3), jnp.bool_(True)


def alone(domain, **settings):
    return jaxcur.Experiment([jaxcur.Task("t", domain, 200)], "t", **settings)


@pytest.mark.parametrize(
    ("make", "episodes"),
    [
        (lambda: jaxcur.GridWorld.from_map(["A.T"]), 1),
        (lambda: jaxcur.Gymnasium.create("FrozenLake-v1", is_slippery=False), 1),
        (Slide, 1),
        (Lottery, 30),
        (lambda: jaxcur.GridWorld.from_map(["A.T"], slip=0.1), 30),
        (jaxcur.MountainCar.create, 30),
        (lambda: jaxcur.Gymnasium.create("FrozenLake-v1"), 30),
        (lambda: jaxcur.Gymnasium.create("MountainCar-v0"), 30),
    ],
)
def test_the_default_follows_the_task(make, episodes):
    assert Planner(alone(make())).plan("t").evaluation == (10, episodes)
    assert Planner(alone(make(), metrics={"evaluation_episodes": 1})).plan("t").evaluation == (
        10,
        1,
    )


class Idle:
    start = carry = train = print


def test_a_domain_that_only_the_users_learner_understands_may_have_chance():
    experiment = alone("anything", learner=jaxcur.PythonLearner(Idle()))
    assert Planner(experiment).plan("t").evaluation.episodes == 30


def test_luck_does_not_reach_a_threshold():
    (result,) = jaxcur.Evaluator(alone(Lottery(), metrics={"threshold": 0.7})).evaluate([[]])
    assert result.reached_threshold == 0
    assert result.evaluations.mean() == pytest.approx(0.3, abs=0.02)


def test_a_store_does_not_serve_results_from_one_episode():
    default = alone(jaxcur.MountainCar.create())
    single = default.updated(metrics={"evaluation_episodes": 1})
    assert experiment_key(default) != experiment_key(single)
    assert stores.key_in_format_1(Planner(default), 1) is None and stores.key_in_format_1(
        Planner(single), 1
    )
