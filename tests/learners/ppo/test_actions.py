"""Actions of several choices, and masks, in compiled domains and in Python environments."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.ppo.objective import Distribution, by_choice


def test_several_choices_are_independent_categorical_ones():
    logits = jnp.float32([[0.1, 2, -1, 0.5, 3]])
    both = Distribution(by_choice(logits, (2, 3)), None)
    first, second = Distribution(logits[:, :2], None), Distribution(logits[:, 2:], None)
    expected = first.log_prob(jnp.array([0])) + second.log_prob(jnp.array([1]))
    assert both.log_prob(jnp.array([[0, 1]])) == pytest.approx(expected)
    assert both.entropy() == pytest.approx(first.entropy() + second.entropy())
    assert both.act(jnp.float32([[0.9999, 0]])).tolist() == [[1, 0]]


class Dials:
    """Each dial pays where it matches the state. The last dial's other value is ruled out."""

    actions, action_choices = ("small", "large"), (2, 3)
    variables = (jaxcur.Variable("bit", 0, 1),)

    def reset(self, key):
        return jnp.int32(jax.random.bernoulli(key))

    def step(self, key, state, action):
        reward = jnp.where(action[1] == 1 - state, -1000, jnp.sum(action == state))
        return state, jnp.float32(reward), jnp.bool_(True)

    def observe(self, state):
        return jnp.float32(state)[None]

    def action_mask(self, state):
        return jnp.arange(5) != 3 - state


class PythonDials(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.MultiDiscrete([2, 3], start=[5, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return np.float32([self.bit]), {}

    def step(self, action):
        assert action in self.action_space and action[1] != 1 - self.bit
        return np.float32([self.bit]), float(np.sum(action - [5, 0] == self.bit)), True, False, {}

    def action_masks(self):
        return np.arange(5) != 3 - self.bit


class Doors(gymnasium.Env):
    """Its mask is in its observation. The last open door pays."""

    observation_space = gymnasium.spaces.Dict(action_mask=gymnasium.spaces.MultiBinary(4))
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {"action_mask": np.int8(np.arange(4) < self.np_random.integers(2, 5))}
        return self.seen, {}

    def step(self, action):
        assert self.seen["action_mask"][action]
        return self.seen, 2.0 * (action == self.seen["action_mask"].sum() - 1), True, False, {}


@pytest.mark.parametrize(
    ("domain", "seen", "masks", "best"),
    [
        (Dials, np.float32([[0], [1]]), [[1, 1, 1, 0, 1], [1, 1, 0, 1, 1]], [[0, 0], [1, 1]]),
        (
            lambda: jaxcur.Gymnasium.create(PythonDials),
            np.float32([[1]]),
            [[1, 1, 0, 1, 1]],
            [[6, 1]],
        ),
        (
            lambda: jaxcur.Gymnasium.create(Doors),
            {"action_mask": np.int8([[1, 1, 0, 0], [1] * 4])},
            None,
            [1, 3],
        ),
    ],
    ids=["compiled", "method", "observation"],
)
@pytest.mark.slow
def test_they_are_learned_and_no_masked_action_is_taken(
    domain, seen, masks, best, tmp_path, no_report
):
    task = jaxcur.Task("t", domain(), steps=16384, max_steps=1)
    setup = jaxcur.Experiment([task], "t", agent={"kind": "ppo", "learning_rate": 0.003})
    result = jaxcur.train(setup, out=tmp_path, workers=1)
    assert result.first.curve[1].min() >= 0 and result.first.final_return > 1.8
    assert result.policy(deterministic=True)(seen, masks).tolist() == best
    assert jaxcur.play(tmp_path, setup).outcomes[0].mean_return > 1.7
    if masks:
        with pytest.raises(jaxcur.InputError, match="pass them as action_masks"):
            result.policy()(seen)
