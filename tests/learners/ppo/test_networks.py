"""PPO with memory, and with a network of the user's that sees observations in their own shape."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.ppo.network import Perceptron
from tests.helpers import ROOT


class Cue:
    """A bit is shown once, and asked for five steps later."""

    actions = "zero", "one"
    variables = jaxcur.Variable("cue", -1, 1), jaxcur.Variable("asked", 0, 1)

    def reset(self, key):
        return jax.random.bernoulli(key).astype(jnp.int32), jnp.int32(0)

    def step(self, key, state, action):
        bit, time = state
        return (bit, time + 1), jnp.float32((time == 5) & (action == bit)), time == 5

    def observe(self, state):
        bit, time = state
        return jnp.float32([(2 * bit - 1) * (time == 0), time == 5])


def cue(**agent):
    agent = {"kind": "ppo", "hidden": [16], "horizon": 16, "learning_rate": 0.01} | agent
    tasks = [jaxcur.Task("cue", Cue(), steps=16384)]
    metrics = {"threshold": 0.95, "evaluate_steps": 2048}
    return jaxcur.Experiment(tasks, "cue", agent=agent, metrics=metrics, trials=1)


def answer(policy, bit):
    policy.reset()
    return [policy(np.float32(seen)) for seen in [[2 * bit - 1, 0], *[[0, 0]] * 4, [0, 1]]][-1]


@pytest.mark.slow
def test_memory_wins_a_task_that_needs_it_also_after_loading(tmp_path):
    assert jaxcur.train(cue(), "none").first.final_return < 0.65
    result = jaxcur.train(cue(memory=8), "none", keep_going=True)
    assert result.first.final_return > 0.95
    result.save_policy(tmp_path / "policy.npz")
    policy = jaxcur.load_policy(tmp_path / "policy.npz", deterministic=True)
    assert [answer(policy, bit) for bit in (0, 1, 1, 0)] == [0, 1, 1, 0]
    assert policy._memory.any()
    policy.reset()
    assert policy._memory is None


@pytest.mark.slow
def test_memory_is_in_a_checkpoint_and_serves_a_search(tmp_path):
    setup = cue(memory=8)
    jaxcur.train(setup, "none", keep_going=True, out=tmp_path / "whole")
    for steps in (0, 16384):  # The episodes of 6 steps are under way at the first one's end.
        jaxcur.train(
            setup, "none", keep_going=True, out=tmp_path / "parts", total_steps=steps or 4096
        )
    whole, parts = (dict(np.load(tmp_path / name / "policy.npz")) for name in ("whole", "parts"))
    np.testing.assert_equal(whole, parts)
    assert jaxcur.Evaluator(setup).values([[]], "max_return") == [1]


def test_the_memory_is_cleared_where_an_episode_begins():
    network = Perceptron(
        inputs=3, hidden=(4,), outputs=2, activation="tanh", shared=False, memory=5
    )
    rng = np.random.default_rng(0)
    weights, seen = network.new_weights(rng), rng.normal(size=(6, 3)).astype(np.float32)
    memory, firsts = np.ones((1, 2, 5), np.float32), np.arange(6)[:, None] == 3
    _, whole, _ = network.unroll(weights, seen, memory, firsts)
    _, fresh, _ = network.unroll(weights, seen[3:], 0 * memory, firsts[:3])
    _, carried, _ = network.unroll(weights, seen[3:], memory, firsts[:3])
    np.testing.assert_allclose(whole[3:], fresh, atol=1e-6)
    assert abs(carried - fresh).max() > 0.01


class Convolution(nn.Module):
    actions: int
    channels: int = 4

    @nn.compact
    def __call__(self, images):
        assert images.ndim == 4
        x = nn.relu(nn.Conv(self.channels, (2, 2), use_bias=False)(images)).reshape(len(images), -1)
        with jax.numpy_rank_promotion("allow"):
            return nn.Dense(self.actions)(x), nn.Dense(1)(x)[:, 0]


def convolved(domain, steps=1024, **agent):
    network = {"name": f"{__name__}:Convolution", "channels": 8}
    agent = {"kind": "ppo", "network": network, "flatten": False} | agent
    return jaxcur.Experiment([jaxcur.Task("t", domain, steps=steps)], "t", agent=agent)


@pytest.mark.slow
def test_a_named_convolution_learns_minigrid(tmp_path):
    domain = jaxcur.MiniGrid.create("Empty-5x5", levels=2)
    result = jaxcur.train(convolved(domain, 100_000, colours=True), "none")
    result.save_policy(tmp_path / "policy.npz")
    assert result.first.solved_at
    assert (2, 2, 17, 8) in [array.shape for array in np.load(tmp_path / "policy.npz").values()]
    policy = jaxcur.load_policy(tmp_path / "policy.npz", network=Convolution(7, 8))
    env = domain.original()
    seen, over = env.reset(seed=0)[0], []
    while not any(over):
        seen, reward, *over, _ = env.step(policy(seen))
    assert reward > 0.7


def test_own_shapes_and_what_is_refused():
    assert convolved(jaxcur.Gymnax.create("Breakout-MinAtar")).active_learner._shapes == [
        (10, 10, 4)
    ]
    for changes, message in [
        ({}, "observation_shape"),
        ({"network": None}, "needs a network of your own"),
        ({"network": "no.such:Name"}, "cannot be imported"),
        ({"memory": 4}, "needs the built-in network"),
        ({"memory": 4, "envs": 6}, "minibatches should divide envs"),
    ]:
        with pytest.raises(jaxcur.InputError, match=message):
            _ = convolved(Cue(), **changes).active_learner


def test_a_policy_of_format_2_still_remembers():
    policy = jaxcur.load_policy(ROOT / "tests/learners/policy-format-2.npz", deterministic=True)
    assert [answer(policy, bit) for bit in (0, 1, 1, 0)] == [0, 1, 1, 0]
