"""Running statistics: their values, and that only learning changes them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.ppo.objective import Moments, scaled_rewards
from jaxcur.training.folder import read_checkpoint
from tests.helpers import grid


def test_moments_are_those_of_all_batches():
    values, moments = np.random.default_rng(0).normal([50, 0], [1, 0.01], (90, 2)), Moments.empty(2)
    for batch in np.split(np.float32(values), [5, 60]):
        moments = moments.with_batch(batch)
    np.testing.assert_allclose(moments.mean, values.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(moments.variance, values.var(axis=0), rtol=1e-3)


def test_rewards_are_divided_by_the_deviation_of_their_discounted_sums():
    rewards, ended = jnp.float32([[2], [4], [6]]), jnp.array([[False], [True], [False]])
    scaled, sums, _ = scaled_rewards(rewards, ended, jnp.float32([8]), Moments.empty(), 0.5)
    np.testing.assert_allclose(scaled, np.minimum(rewards / np.std([6, 7, 6]), 10), rtol=1e-5)
    assert sums.tolist() == [6]


class Faint:
    """The sign to follow is a hundredth beside an offset, and the pay is large."""

    actions = ("down", "up")
    variables = (jaxcur.Variable("sign", -np.inf, np.inf),)

    def __init__(self, offset=50.0, pay=1e4):
        self.offset, self.pay = offset, pay

    def reset(self, key):
        return jax.random.bernoulli(key)

    def step(self, key, state, action):
        return state, self.pay * (action == state), jnp.bool_(True)

    def observe(self, state):
        return (self.offset + 0.01 * state)[None]


def faint(**agent):
    task = jaxcur.Task("t", Faint(), steps=16384, max_steps=1)
    return jaxcur.Experiment([task], "t", agent={"kind": "ppo", "hidden": [8]} | agent)


def test_a_faint_signal_is_learned_and_reported_in_raw_rewards(tmp_path, no_report):
    result = jaxcur.train(faint(), out=tmp_path)
    assert result.first.final_return > 9000
    assert result.policy(deterministic=True)(np.float32([[50], [50.01]])).tolist() == [0, 1]
    # The evaluations have added nothing to the statistics.
    arrays = read_checkpoint(tmp_path / "auto-0").arrays
    assert arrays["learner/inputs.count"] == arrays["learner/returns.count"] == 16384
    assert jaxcur.train(faint(normalize=False)).first.final_return < 6500


@pytest.mark.parametrize(
    ("domain", "agent", "expected"),
    [
        (Faint, {}, (True, True)),
        (Faint, {"reward_scale": 0.1}, (True, False)),
        (lambda: grid("A.T"), {}, (False, False)),
        (lambda: jaxcur.MiniGrid.create("Empty-5x5", levels=1), {}, (False, False)),
        (lambda: jaxcur.Gymnasium.create("Taxi"), {}, (False, True)),
        (lambda: jaxcur.Gymnax.create("Breakout-MinAtar"), {}, (True, True)),
    ],
)
def test_the_defaults_follow_the_kind_of_task(domain, agent, expected):
    settings = jaxcur.PPO([jaxcur.Task("t", domain(), steps=1)], agent).resolved_settings()
    assert (settings["normalize_observations"], settings["normalize_rewards"]) == expected


@pytest.mark.slow
def test_statistics_follow_a_change_of_task():
    tasks = [
        jaxcur.Task(str(x), Faint(x, pay), steps=16384, max_steps=1)
        for x, pay in [(0.0, 1e4), (0.03, 1e5)]
    ]
    agent = {"kind": "ppo", "hidden": [8], "deterministic": True}
    setup = jaxcur.Experiment(tasks, "0.03", agent=agent, trials=2)
    (result,) = jaxcur.Evaluator(setup, workers=1).evaluate([["0.0"]])
    assert result.metrics["max_return"] == 1e5
