"""Memory, masks, HER, noise and unusual spaces learn, are evaluated rightly, and are saved."""

import functools
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import jaxcur
from jaxcur.storage.migrations import corrections
from tests.helpers import agents_after, experiment_key

pytest.importorskip("sb3_contrib")


from tests.learners.test_sb3 import SEED, Model, experiment

pytestmark = pytest.mark.slow
SMALL = {"policy_kwargs": {"net_arch": [16]}, "learning_rate": 0.01}
ON_POLICY = SMALL | {"n_steps": 128, "batch_size": 128, "n_epochs": 4}


class Game(gymnasium.Env):
    """One step, in which `pay` takes the action and a bit that the agent sees."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, actions, pay):
        self.action_space, self.pay = actions, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return np.float32([self.bit]), {}

    def step(self, action):
        assert action in self.action_space
        return np.float32([0]), float(self.pay(action, self.bit)), True, False, {}


class Masked(Game):
    def action_masks(self):
        return np.arange(3) != self.bit

    def step(self, action):
        assert action != self.bit
        return super().step(action)


class Cue(Game):
    """It hides the bit, and then asks for it."""

    def reset(self, **options):
        self.hidden = False
        return super().reset(**options)[0] * 2 - 1, {}

    def step(self, action):
        asked, self.hidden = self.hidden, True
        return super().step(action) if asked else (np.float32([0]), 0.0, False, False, {})


def evaluator(env, steps, agent, episodes=40, **keys):
    task = jaxcur.Task("t", jaxcur.Gymnasium.create(env, **keys), steps=steps)
    metrics = {"evaluate_steps": steps, "evaluation_episodes": episodes}
    setup = jaxcur.Experiment([task], "t", trials=1, agent={"kind": "sb3"} | agent, metrics=metrics)
    return jaxcur.Evaluator(setup, workers=1)


def played(evaluator, path, **options):
    """The saved policy's mean return."""
    evaluator.save_policy([], path)
    policy, env = (
        jaxcur.load_policy(path, **options),
        evaluator.experiment.tasks[0].domain.make_env(),
    )
    total = 0
    for seed in range(40):
        seen, over = env.reset(seed=seed)[0], []
        policy.reset()
        while not any(over):
            masks = {"action_masks": env.action_masks()} if hasattr(env, "action_masks") else {}
            seen, reward, *over, _ = env.step(policy(seen, **masks))
            total += reward
    return total / 40


BITS = {"pay": lambda action, bit: action == bit, "actions": spaces.Discrete(2)}
PUSH = {"pay": lambda action, bit: 1 - (action[0] - 0.5) ** 2, "actions": spaces.Box(-1, 1, (1,))}
# A smaller critic is linear for so long that the actor sticks at a bound.
TD3 = {
    "algorithm": "TD3",
    "batch_size": 32,
    "policy_kwargs": {"net_arch": {"pi": [16], "qf": [64, 64]}},
}
LSTM = {
    "algorithm": "sb3_contrib:RecurrentPPO",
    "policy": "MlpLstmPolicy",
    "policy_kwargs": {"net_arch": [16], "lstm_hidden_size": 16},
}
CASES = {
    "memory": (Cue, 2048, ON_POLICY | LSTM, BITS),
    "masks": (
        Masked,
        1280,
        ON_POLICY | {"algorithm": "sb3_contrib:MaskablePPO"},
        {"pay": lambda action, bit: action == 1 - bit, "actions": spaces.Discrete(3)},
    ),
    "several choices": (
        Game,
        1536,
        ON_POLICY | {"normalize": True},
        {
            "pay": lambda action, bit: np.mean(action == [bit + 3, -1]),
            "actions": spaces.MultiDiscrete([2, 2], start=[3, -1]),
        },
    ),
    "whole numbers": (
        Game,
        1536,
        ON_POLICY | {"deterministic": True},
        {"pay": lambda action, bit: action[0] >= 2, "actions": spaces.Box(0, 2, (1,), np.int64)},
    ),
    "noise by the zoo's keys": (Game, 1000, TD3 | {"noise_type": "normal", "noise_std": 0.3}, PUSH),
    "noise as a table": (Game, 1000, TD3 | {"action_noise": {"sigma": 0.3}}, PUSH),
}


@pytest.mark.parametrize("case", CASES)
def test_it_learns_and_its_saved_policy_does_as_well(case, tmp_path):
    env, steps, agent, keys = CASES[case]
    trained = evaluator(env, steps, agent, **keys)
    assert trained.evaluate([[]])[0].evaluations[0, -1] > 0.9
    assert played(trained, tmp_path / "agent.npz") > 0.9


def test_action_noise_reaches_the_model():
    trained = evaluator(
        Game, 10, TD3 | {"noise_type": "ornstein-uhlenbeck", "noise_std": 0.3}, **PUSH
    )
    setup = trained.experiment
    noise = Model(setup.active_learner.spec, setup.tasks, SEED, 1).sb3.action_noise
    assert (type(noise).__name__, *noise._sigma) == ("OrnsteinUhlenbeckActionNoise", 0.3)


def test_her_learns_what_plain_replay_does_not(tmp_path):
    from stable_baselines3 import DQN
    from stable_baselines3.common.envs import BitFlippingEnv

    agent = {"algorithm": "DQN", "policy": "MultiInputPolicy", "learning_rate": 0.003}
    agent |= {"target_update_interval": 100, "train_freq": 2, "gamma": 0.9, "batch_size": 128}
    her = agent | {"replay_buffer_class": "HerReplayBuffer"}

    class Seeded(BitFlippingEnv):
        def reset(self, *, seed=None, options=None):
            self._obs_space.seed(seed) if seed is not None else None
            return super().reset(seed=seed)

    with_her, plain = (evaluator(Seeded, 4000, each, n_bits=10) for each in (her, agent))
    assert played(with_her, tmp_path / "her.zip") > -6 > -8 > plain.values([[]], "max_return")[0]
    assert DQN.load(tmp_path / "her.zip", Seeded(n_bits=10)).policy.action_space.n == 10
    with pytest.raises(jaxcur.InputError, match="learning_starts to 10"):
        evaluator(Seeded, 100, her | {"learning_starts": 3}, n_bits=10)


def test_each_evaluation_episode_has_its_own_state_dependent_noise(tmp_path):
    agent = ON_POLICY | {"use_sde": True, "learning_rate": 0.0}
    keys = {"pay": lambda action, bit: action[0], "actions": spaces.Box(-9, 9, (1,))}
    frozen = evaluator(Game, 128, agent, episodes=400, **keys)
    assert abs(frozen.evaluate([[]])[0].evaluations).max() < 0.2
    assert abs(played(frozen, tmp_path / "agent.npz", deterministic=True)) < 0.02


def test_each_task_of_a_mixture_keeps_its_own_bounds():
    def task(name, bound):
        keys = {
            "pay": lambda action, bit: abs(action[0]),
            "actions": spaces.Box(-bound, bound, (1,)),
        }
        return jaxcur.Task(name, jaxcur.Gymnasium.create(Game, **keys), steps=128)

    tasks = [task("narrow", 0.1), task("wide", 5), task("z", 0.01)]
    setup = jaxcur.Experiment(tasks, "z", trials=1, agent={"kind": "sb3"} | ON_POLICY)
    narrow, wide, _ = jaxcur.Evaluator(setup, workers=1).scores_everywhere(("narrow+wide",))[0]
    assert narrow <= 0.1 < 0.3 < wide
    assert jaxcur.Evaluator(setup, workers=1).scores_everywhere(())[0, 1] > 0.3


def test_a_trial_that_diverges_is_not_ranked_and_its_policy_says_so(tmp_path):
    tasks = [
        jaxcur.Task(name, jaxcur.Gymnasium.create(Game, **BITS | {"pay": pay}), steps=256)
        for name, pay in [("bad", lambda *_: 1e38), ("z", BITS["pay"])]
    ]
    setup = jaxcur.Experiment(tasks, "z", trials=2, agent={"kind": "sb3"} | ON_POLICY)
    trained = jaxcur.Evaluator(setup, workers=1)
    found = jaxcur.find_curriculum(trained, held_out_trials=0)
    assert (found.curriculum, found.diverged) == ((), 1)
    with pytest.warns(jaxcur.ResultWarning, match="diverged"):
        trained.save_policy(["bad"], tmp_path / "agent.npz")
    with pytest.warns(jaxcur.ResultWarning, match="diverged"):
        jaxcur.load_policy(tmp_path / "agent.npz")


def test_a_reward_that_is_not_finite_is_no_divergence():
    domain = jaxcur.Gymnasium.create(Game, **BITS | {"pay": lambda *_: np.nan})
    setup = jaxcur.Experiment(
        [jaxcur.Task("z", domain, steps=256)], "z", agent={"kind": "sb3"} | ON_POLICY
    )
    with pytest.raises(jaxcur.TrainingError, match="a reward is NaN"):
        jaxcur.Evaluator(setup, workers=1).evaluate([[]])


def test_dqns_target_network_keeps_its_clock_between_stages():
    setup, agent, targets = experiment("DQN", {"target_update_interval": 500}), None, []
    for _ in range(2):
        model = Model(setup.active_learner.spec, setup.tasks[:1], SEED, 300, agent)
        model.learn_until(300)
        agent = model.agent()
        targets.append(model.sb3.q_net_target.q_net[0].weight.detach().numpy().copy())
    assert (targets[0] != targets[1]).any()
    facts = corrections.sb3_facts(setup.active_learner, setup.tasks[0])
    marks = functools.partial(corrections.of_run, setup.active_learner, setup.tasks, facts)
    assert [marks(carried=c) for c in (False, True)] == [
        [],
        ["target clock"],
    ]


def test_a_constructor_does_not_write_into_the_experiment():
    first = experiment("A2C")
    assert first.active_learner.algorithm.__name__ == "A2C"
    assert first.agent.policy_kwargs == {"net_arch": [8]}


def test_observations_are_clipped_as_in_stable_baselines():
    setup = experiment("A2C")
    normalizer = Model(setup.active_learner.spec, setup.tasks, SEED, 1).sb3.get_vec_normalize_env()
    assert normalizer.normalize_obs(np.full(3, 1e4)).max() == 10


def test_a_carried_buffer_holds_what_was_filled():
    setup = experiment("DQN", {"carry": "replay", "buffer_size": 1e6})
    (agent,) = agents_after(setup, "a", "b")
    assert len(agent) < 100_000 and pickle.loads(agent)["replay"]["pos"] == 600


def test_tensorboard_log_is_written(tmp_path):
    pytest.importorskip("tensorboard")
    setup = experiment("PPO", {"tensorboard_log": str(tmp_path)})
    jaxcur.Evaluator(setup, workers=1).evaluate([[]])
    assert b"rollout/ep_rew_mean" in next(tmp_path.glob("b-*/events*")).read_bytes()


def test_minigrids_own_dict_serves_a_policy_for_several_inputs(tmp_path):
    agent = ON_POLICY | {"policy": "MultiInputPolicy", "normalize": True}
    trained = evaluator("MiniGrid-Empty-5x5-v0", 128, agent, episodes=1)
    assert played(trained, tmp_path / "agent.npz") > 0


def test_a_new_setting_changes_the_key_only_when_it_is_used():
    keys = [experiment_key(experiment("PPO", {"deterministic": d})) for d in (None, True)]
    assert experiment_key(experiment("PPO")) == keys[0] != keys[1]
    setup = experiment("PPO")
    assert "deterministic" not in setup.active_learner.key_parts(setup.tasks[0])[0]


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"n_steps": 10**11}, "lower n_steps"),
        ({"policy_kwargs": {"net_arch": [10**6, 10**6]}}, "lower net_arch"),
        ({"policy_kwargs": {"net_ark": [8]}}, "did you mean 'net_arch'"),
        ({"n_epochs": 2.5}, "n_epochs: should be a whole number"),
        ({"gamma": "0.9"}, "without the quotes"),
        ({"algorithm": "sb3_contrib:MaskablePPO"}, r"action_masks\(\)"),
    ],
)
def test_what_is_refused_before_training(agent, message):
    with pytest.raises(jaxcur.InputError, match=message):
        jaxcur.Evaluator(experiment("PPO", agent))
