"""PPO is shown each training episode's task, and its saved policy needs none of that."""

import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.training.folder import read_checkpoint
from tests.training.test_train import log_of

pytestmark = pytest.mark.usefixtures("no_report")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Hidden:
    """The right action follows `side`, which the observation does not show."""

    side: float = 1.0
    actions = ("left", "right")
    variables = (jaxcur.Variable("nothing", 0, 1),)

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, key, state, action):
        is_right = action == (self.side > 0)
        return state, 1.0 * is_right, jnp.bool_(True), is_right

    def observe(self, state):
        return state


class HiddenEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, side=1.0):
        self.side = side

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action == (self.side > 0)), True, False, {}


def trained(domain, folder, agent=None, **axes):
    """Returns the run on all variants alike, and the mean return of its last training episodes."""
    task = jaxcur.Task("hidden", domain, max_steps=1, **axes)
    agent = {"kind": "ppo", "hidden": [8], "learning_rate": 0.01, **(agent or {})}
    setup = jaxcur.Experiment([task], "hidden", total_steps=16_384, agent=agent)
    found = jaxcur.train(setup, "uniform", out=folder, keep_going=True, workers=1)
    return found, log_of(folder / "uniform-0", "training")[-1]["return"]


LISTED, RANGE = {"side": [-1.0, -0.5, 0.5]}, {"side": jaxcur.Range(-1.0, 1.0)}


@pytest.mark.parametrize(
    ("in_python", "easier", "agent"),
    [
        (False, LISTED, {}),
        pytest.param(False, RANGE, {"memory": 4}, marks=pytest.mark.slow),
        pytest.param(True, LISTED, {}, marks=pytest.mark.slow),
        pytest.param(True, {"attributes.side": RANGE["side"]}, {}, marks=pytest.mark.slow),
    ],
)
def test_it_tells_variants_apart_and_saves_the_policy_of_the_final_task(
    in_python, easier, agent, tmp_path
):
    domain = jaxcur.Gymnasium.create(HiddenEnv) if in_python else Hidden()
    found, in_training = trained(domain, tmp_path, agent, easier=easier)
    assert in_training > 0.85 and found.first.final_return > 0.95
    assert found.policy(deterministic=True)(np.zeros(1, np.float32)) == 1


@pytest.mark.slow
def test_without_it_the_agent_has_to_guess(tmp_path):
    assert trained(Hidden(), tmp_path, {"sees_task": False}, easier=LISTED)[1] < 0.55


def test_only_the_critic_sees_a_value_that_varies(tmp_path):
    assert trained(Hidden(), tmp_path, vary={"side": jaxcur.Spread(-1.0, 1.0)})[1] < 0.55
    arrays = read_checkpoint(tmp_path / "uniform-0").arrays
    policy, critic = (arrays[f"learner/weights.network.tasks.{body}"] for body in range(2))
    assert critic.any() and not policy.any()
