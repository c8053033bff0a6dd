"""`play` and `init` go by the names of observations, and by the task that is played."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import jaxcur
from jaxcur.learners.policy_fit import check_kind
from jaxcur.storage.policy import read_policy, write_policy

SMALL_PPO = {"kind": "ppo", "hidden": [8], "envs": 4, "horizon": 32, "learning_rate": 0.01}
MOTOR_FILE = """
domain = "gymnasium"
final = "motor"
test = "spare"
agent = { kind = "ppo", hidden = [8], envs = 4, horizon = 32 }
tasks = [
    { name = "spare", env = "TestMotor-v0", steps = 128 },
    { name = "motor", env = "TestMotor-v0", steps = 128 },
]
"""


class Sign(gymnasium.Env):
    """The second action wins if the last number of `cue` is positive, and the first if not."""

    def __init__(self, keys=("cue", "noise", "kind"), first=0):
        parts = {"cue": Box(-1, 1, (2,)), "kind": Discrete(3)}
        self.observation_space = Dict([(key, parts.get(key, Box(0, 9, (1,)))) for key in keys])
        self.action_space = Discrete(2, start=first)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.seen = dict.fromkeys(self.observation_space, 9 * rng.random(1, np.float32))
        self.seen |= {"cue": np.float32(rng.choice([-1, 1], 2)), "kind": rng.integers(3)}
        return self.seen, {}

    def step(self, action):
        right = self.action_space.start + (self.seen["cue"][1] > 0)
        return self.seen, float(action == right), True, False, {}


class Motor(gymnasium.Env):
    """Pays its torque, and a bonus."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, low=0.0, high=2.0, bonus=0.0):
        self.action_space, self.bonus = Box(low, high, (1,)), bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]) + self.bonus, True, False, {}


def has_a_bonus(episode):
    return episode.task["bonus"] > 0


def sign(steps=128, learning_rate=1e-9, **keys):
    task = jaxcur.Task("sign", jaxcur.Gymnasium.create(Sign, **keys), steps=steps, max_steps=1)
    agent = SMALL_PPO | {"learning_rate": learning_rate, "deterministic": True}
    return jaxcur.Experiment([task], "sign", agent=agent)


@pytest.fixture(scope="module")
def sign_policy(tmp_path_factory):
    file = tmp_path_factory.mktemp("sign") / "policy.npz"
    jaxcur.train(sign(2048, 0.01), "none", workers=1).save_policy(file)
    return file


@pytest.mark.parametrize("lists_names", [True, False])
def test_the_order_of_keys_and_the_first_action_are_the_tasks(lists_names, sign_policy, tmp_path):
    policy = read_policy(sign_policy)
    if not lists_names:  # As in format 3.
        del policy.header["variables"]
    write_policy(file := tmp_path / "policy.npz", policy)
    other = sign(keys=("kind", "noise", "cue"), first=5)
    assert jaxcur.play(file, other, episodes=50).outcomes[0].mean_return == 1
    started = jaxcur.train(other, "none", init=file, workers=1)
    assert started.first.final_return == 1
    started.save_policy(file)
    critic = read_policy(file).arrays["critic/0"]
    np.testing.assert_allclose(critic, policy.arrays["critic/0"][[3, 4, 5, 2, 0, 1]], atol=1e-6)


def test_a_task_with_other_names_is_refused(sign_policy):
    other = sign(keys=("cue", "price", "kind"))
    with pytest.raises(jaxcur.InputError, match="part named 'noise'"):
        jaxcur.play(sign_policy, other)
    with pytest.raises(jaxcur.InputError, match="part named 'noise'"):
        jaxcur.train(other, "none", init=sign_policy, workers=1)


def test_sarsas_policy_is_played_with_its_discrete_actions(tmp_path):
    task = jaxcur.Task("t", jaxcur.GridWorld.from_map(["T..", "##.", "A.."]), episodes=200)
    experiment = jaxcur.Experiment([task], "t", trials=1)
    jaxcur.Evaluator(experiment, workers=1).save_policy([], file := tmp_path / "policy.npz")
    assert jaxcur.play(file, experiment, episodes=1).outcomes[0].mean_length == 6


def test_another_of_gymnasiums_environments_is_refused():
    (task,) = jaxcur.load_experiment("CartPole-v1").tasks
    check_kind({"kind": "network", "environment": "cartpole"}, None, 2, task)
    with pytest.raises(jaxcur.InputError, match="for Gymnasium's acrobot, and not for its cartp"):
        check_kind({"kind": "network", "environment": "acrobot"}, None, 2, task)


@pytest.fixture(scope="module")
def play_motor(tmp_path_factory):
    """Returns a function that plays a policy whose torque is 3, give or take 1, with overrides."""
    folder = tmp_path_factory.mktemp("motor")
    (file := folder / "motor.toml").write_text(MOTOR_FILE)
    gymnasium.register("TestMotor-v0", Motor, max_episode_steps=1)
    jaxcur.train(file, "none", workers=1).save_policy(saved := folder / "policy.npz")
    policy = read_policy(saved)
    policy.arrays["weights/2"] = 0 * policy.arrays["weights/2"]
    policy.arrays.update({"weights/3": np.float32([2]), "log_std": np.float32([0])})
    write_policy(saved, policy)

    def play(overrides, **options):
        return jaxcur.play(saved, file, overrides=overrides, **options).outcomes

    yield play
    del gymnasium.registry["TestMotor-v0"]


def test_actions_are_clipped_to_the_box_that_is_played(play_motor):
    outcomes = play_motor({"agent.deterministic": True}, axis="high", values=[0.5, 2.0, 9.0])
    assert [each.mean_return for each in outcomes] == [0.5, 2, 3]
    with pytest.raises(jaxcur.InputError, match="from 0 to 2, and the task's from 15 to 30"):
        play_motor({"low": 15.0, "high": 30.0})


def test_each_episode_draws_from_vary_and_success_sees_its_values(play_motor):
    overrides = {"vary.bonus": [0.0, 100.0], "metrics.success": f"{__name__}:has_a_bonus"}
    (outcome,) = play_motor(overrides, deterministic=True, episodes=12)
    assert 0 < outcome.success_rate < 1
    assert outcome.mean_return == pytest.approx(2 + 100 * outcome.success_rate)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"agent.hidden": [4]}, "agent.hidden has no effect"),
        ({"agent": {"gamma": 0.5}}, "agent.gamma has no effect"),
        ({"task.steps": 5}, "task.steps has no effect"),
        ({"seed": 3}, "give --seed"),
        ({"easier.bonus": [1.0]}, "give --axis"),
        ({"tasks.spare.bonus": 1.0}, "only motor is played"),
    ],
)
def test_an_override_that_would_be_dropped_is_refused(overrides, message, play_motor):
    with pytest.raises(jaxcur.InputError, match=message):
        play_motor(overrides)


def test_an_override_may_repeat_the_experiment(play_motor):
    assert play_motor({"agent.hidden": [8]}, deterministic=True)[0].mean_return == 2
