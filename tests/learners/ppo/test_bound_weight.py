"""PPO's penalty on mean actions that have left their bounds."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.ppo.objective import bound_loss


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Throttle:
    """The more, the better, up to the bound."""

    bonus: float = 0.0
    actions, action_bounds, time_limit = ("throttle",), ((10.0,), (30.0,)), 1
    variables = (jaxcur.Variable("constant", 0, 1),)

    def reset(self, key):
        return jnp.ones(1)

    def step(self, key, state, action):
        return state, jnp.clip(action[0], 10, 30) + self.bonus, True

    def observe(self, state):
        return state


def trained(folder, easier, **agent):
    """Returns the weight that the run had, and how often its last policy stays under 30."""
    task = jaxcur.Task("throttle", Throttle(), easier=easier)
    agent = {"kind": "ppo", **agent}
    experiment = jaxcur.Experiment([task], "throttle", total_steps=32_768, agent=agent)
    jaxcur.train(experiment, "none", out=folder)
    policy = jaxcur.load_policy(folder / "last-policy.npz", seed=0)
    settings = json.loads((folder / "training.json").read_text())["settings"]
    return settings["agent.bound_weight"], (policy(np.ones((4000, 1))) < 30).mean()


def test_the_loss_is_the_squared_excess_in_units():
    means = jnp.array([[0.0, 1e9], [-3.0, 5.0], [2.0, -2.0]])
    low, high, unit = jnp.array([[-1.0, 0.0], [1.0, jnp.inf], [1.0, 4.0]])
    assert bound_loss(means, low, high, unit) == pytest.approx((0 + 4 + 1 + 0.25) / 3)


@pytest.mark.slow
def test_with_easier_tasks_some_actions_stay_within_the_bounds(tmp_path):
    easier = {"bonus": [1.0]}
    weight, within = trained(tmp_path / "default", easier)
    no_weight, within_without = trained(tmp_path / "off", easier, bound_weight=0)
    assert (weight, no_weight) == (0.1, 0)
    assert within > 5 * within_without


@pytest.mark.slow
def test_a_task_without_easier_ones_has_no_penalty(tmp_path):
    assert trained(tmp_path, None)[0] == 0
