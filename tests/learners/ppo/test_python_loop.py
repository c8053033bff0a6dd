"""PPO's loop for Gymnasium environments, beside the compiled one that calls back for each step."""

import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.ppo.vector_env import VectorEnv
from tests.learners.test_sessions import PPO, episodes, loop


def trained(env, key, values, agent):
    tasks = [
        jaxcur.Task(name, jaxcur.Gymnasium.create(env, **{key: value}), max_steps=20, steps=128)
        for name, value in zip("abz", values, strict=True)
    ]
    metrics = {"evaluate_steps": 128, "evaluation_episodes": 3}
    each = loop(jaxcur.Experiment(tasks, "z", agent=PPO | agent, metrics=metrics), "a+b")
    ended, seeds = episodes(each), np.uint32([[1, 2], [3, 4]])
    returns = each.session.evaluate(tasks[-1], np.arange(2), seeds, 3)
    ((_, (agents,), _),) = each.session.finish()
    return ended, returns, agents[0].training.weights


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        ("CartPole-v1", "sutton_barto_reward", [False, True, False], {}),
        ("Pendulum-v1", "g", [1.0, 5.0, 10.0], {"memory": 4, "anneal": True}),
        ("Pendulum-v1", "g", [1.0, 5.0, 10.0], {"history": 2}),
    ],
    ids=["discrete", "continuous", "history"],
)
def test_it_takes_the_same_steps_and_learns_the_same(case, monkeypatch):
    ours = trained(*case)
    monkeypatch.setattr(VectorEnv, "pools", ())
    assert set(ours[0][0]) == {0, 1} and 20 in ours[0][2]
    for a, b in zip(*map(jax.tree.leaves, (ours, trained(*case))), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)
