import pickle

import numpy as np
import pytest

import jaxcur
from jaxcur.envs.observations import flat_observation, interface_of
from tests.envs.test_gymnasium import Sign
from tests.helpers import agents_after, assert_identical, run_of

pytest.importorskip("stable_baselines3", reason="the extra sb3 is not installed")

from jaxcur.learners.sb3.model import Model

SEED = np.array([2, 3], np.uint32)
QUICK = {
    "PPO": {"n_steps": 64, "batch_size": 64, "n_epochs": 4, "learning_rate": 0.01},
    "A2C": {"learning_rate": 0.01, "normalize": True},
    "DQN": {"learning_rate": 0.01, "learning_starts": 10, "target_update_interval": 20},
    "SAC": {"learning_starts": 10, "batch_size": 8, "train_freq": 20},
}


def experiment(algorithm, agent=(), steps=300, **settings):
    def domain(size):
        if algorithm == "SAC":
            return jaxcur.Gymnasium.create("Pendulum-v1", g=size, max_episode_steps=10)
        return jaxcur.Gymnasium.create(Sign, pay=size)

    tasks = [
        jaxcur.Task(name, domain(size), steps=steps) for name, size in [("a", 2.0), ("b", 1.0)]
    ]
    own = {"kind": "sb3", "algorithm": algorithm, "policy_kwargs": {"net_arch": [8]}}
    return jaxcur.Experiment(
        tasks, "b", trials=1, agent=own | QUICK[algorithm] | dict(agent), **settings
    )


@pytest.mark.parametrize("algorithm", ["PPO", "A2C", "DQN"])
@pytest.mark.slow
def test_what_is_learned_carries_over_and_the_users_generators_are_left_alone(algorithm):
    before = np.random.get_state()[1].copy(), np.random.get_state()[2]
    alone, helped = jaxcur.Evaluator(experiment(algorithm, steps=640), workers=1).evaluate(
        [[], ["a"]]
    )
    assert helped.metrics["jumpstart"] > max(2.5, alone.metrics["jumpstart"] - 1e-9)
    np.testing.assert_equal(np.random.get_state()[1:3], before)


@pytest.mark.slow
def test_results_do_not_depend_on_workers_or_on_when_evaluation_happens(tmp_path):
    here = jaxcur.Evaluator(experiment("DQN"), workers=1).evaluate([["a"]])
    there = jaxcur.Evaluator(experiment("DQN"), workers=2, store=tmp_path / "store")
    assert_identical(here, there.evaluate([["a"]]))
    again = jaxcur.Evaluator(experiment("DQN"), workers=1, store=tmp_path / "store")
    assert_identical(here, again.evaluate([["a"]]))
    assert again.steps == 0
    weights = []
    for every in (7, 300):
        setup = experiment("DQN", metrics={"evaluate_steps": every})
        agent = pickle.loads(agents_after(setup, "a")[0])
        weights.append({k: v.numpy() for k, v in agent["parameters"]["policy"].items()})
    np.testing.assert_equal(*weights)


def test_schedules_span_the_stage_and_no_rollout_passes_a_budget():
    setup = experiment(
        "DQN", {"exploration_fraction": 1, "exploration_final_eps": 0, "learning_rate": "lin_0.1"}
    )
    model = Model(setup.active_learner.spec, setup.tasks[:1], SEED, 400)
    for steps in (30, 103):
        model.learn_until(steps)
    assert (model.sb3.num_timesteps, model.sb3.exploration_rate) == (100, 0.75)
    assert model.sb3.policy.optimizer.param_groups[0]["lr"] == pytest.approx(0.075)


@pytest.mark.parametrize(
    ("carry", "keeps_optimizer", "samples"),
    [("weights", 0, 0), ("optimizer", 1, 0), ("replay", 1, 40)],
)
def test_what_carries_over(carry, keeps_optimizer, samples):
    setup = experiment("SAC", {"carry": carry, "buffer_size": 100, "normalize": True})
    first = Model(setup.active_learner.spec, setup.tasks[:1], SEED, 300)
    first.learn_until(40)
    second = Model(setup.active_learner.spec, setup.tasks[1:], SEED + 2, 300, first.agent()).sb3
    assert (bool(second.actor.optimizer.state), second.replay_buffer.size()) == (
        keeps_optimizer,
        samples,
    )
    assert second.log_ent_coef == first.sb3.log_ent_coef != 0 == second.num_timesteps
    assert second.get_vec_normalize_env().obs_rms.count > 40


@pytest.mark.parametrize("algorithm", QUICK)
def test_a_saved_policy_acts_as_the_model_does(algorithm, tmp_path):
    setup = experiment(algorithm, {"normalize": True}, steps=640)
    evaluator, task = jaxcur.Evaluator(setup, workers=1), setup.tasks[1]
    evaluator.save_policy([], tmp_path / "agent.npz")
    agent = evaluator._scheduler.replay(run_of(setup, "b")).agents[0]
    model = Model(setup.active_learner.spec, [task], SEED, 1, agent).sb3
    policy, env = jaxcur.load_policy(tmp_path / "agent.npz"), task.domain.make_env()
    (encode,), agree = setup.active_learner.encoders([task]), []
    for seen in (env.reset(seed=seed)[0] for seed in range(30)):
        features = encode(flat_observation(seen, interface_of(task)))
        action = model.predict(
            model.get_vec_normalize_env().normalize_obs(features), deterministic=True
        )[0]
        agree.append(
            np.allclose(policy(seen), action + getattr(env.action_space, "start", 0), atol=1e-4)
        )
    assert np.mean(agree) >= (0.9 if algorithm in ("PPO", "A2C") else 1)  # Those two draw.


@pytest.mark.slow
def test_baselines_on_minigrid():
    domain = jaxcur.MiniGrid.create("Empty-5x5", levels=1, max_steps=24)
    setup = experiment("PPO", metrics={"evaluation_episodes": 1, "evaluate_steps": 64})
    setup = setup.replace(tasks=[jaxcur.Task(name, domain, steps=64) for name in "ab"])
    comparison = jaxcur.compare_curricula(jaxcur.Evaluator(setup, workers=1), ["a"], trials=2)
    assert (
        comparison.total_steps == 128
        and all(comparison.others.values())
        and len(comparison.others) == 4
    )


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"algorithm": "PP0"}, "did you mean 'PPO'"),
        ({"n_step": 3}, "did you mean 'n_steps'"),
        ({"seed": 3}, "unknown key 'seed'"),
        ({"policy": "Mlp"}, "PPO refuses this"),
        ({"carry": "replay"}, "has no replay buffer"),
        ({"n_steps": 2048}, "fewer than one rollout"),
    ],
)
def test_mistakes(agent, message):
    with pytest.raises(jaxcur.InputError, match=message):
        jaxcur.Evaluator(experiment("PPO", agent))
