import json
from typing import ClassVar

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxcur
from jaxcur.envs.gymnasium import python_vector_env
from tests.helpers import ROOT, agents_after, assert_identical, experiment_key
from tests.learners.ppo.test_ppo import TINY

KEY = jax.random.key(0)


class Sign(gymnasium.Env):
    """Pays for the action that a sign shows, and ends after three steps in the way it is told."""

    metadata: ClassVar = {}
    action_space = spaces.Discrete(2, start=5)
    observation_space = spaces.Dict(
        sign=spaces.Discrete(2, start=5),
        noise=spaces.Box(-np.inf, np.inf, (1,)),
        text=spaces.Text(9),
    )

    def __init__(self, terminates=True, pay=1.0):
        self.terminates, self.pay = terminates, pay

    def seen(self):
        self.sign = int(self.np_random.integers(5, 7))
        return {"sign": self.sign, "noise": np.zeros(1, np.float32), "text": "go"}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.seen(), {}

    def step(self, action):
        assert self.time < 3 and action in self.action_space
        self.time, reward = self.time + 1, self.pay * (action == self.sign)
        over = self.time == 3
        return self.seen(), reward, over and self.terminates, over and not self.terminates, {}


def signs(agent, steps=640, **arguments):
    task = jaxcur.Task("signs", jaxcur.Gymnasium.create(Sign, **arguments), steps=steps)
    metrics = {"evaluate_steps": steps}
    return jaxcur.Experiment([task], "signs", trials=1, agent=agent, metrics=metrics)


@pytest.mark.parametrize("agent", [{"kind": "sarsa"}, TINY], ids=["sarsa", "ppo"])
@pytest.mark.slow
def test_the_built_in_learners_train_on_python_and_save_a_policy_for_it(agent, tmp_path):
    evaluator = jaxcur.Evaluator(signs(agent), workers=1)
    assert evaluator.values([()], "max_return")[0] > 2.7
    evaluator.save_policy([], tmp_path / "agent.npz")
    policy, env = jaxcur.load_policy(tmp_path / "agent.npz"), Sign()
    assert np.mean([policy(env.reset(seed=seed)[0]) == env.sign for seed in range(50)]) > 0.85


@pytest.mark.parametrize(("terminates", "low", "high"), [(True, 1, 3), (False, 5, 10.5)])
@pytest.mark.slow
def test_termination_and_truncation_stay_apart(terminates, low, high):
    """At γ = 0.9 an endless reward of 1 is worth 10."""
    experiment = signs({"gamma": 0.9, "alpha": 0.3}, terminates=terminates)
    agents = agents_after(experiment, "signs")
    assert low < 8 * agents.weights[0].max() < high


def test_a_callback_step_is_pure_even_when_its_environment_is_gone(monkeypatch):
    monkeypatch.setattr(python_vector_env, "_PAUSED_EPISODES", 1)
    domain = jaxcur.Gymnasium.create("Pendulum", g=2.0)
    theirs = gymnasium.make("Pendulum-v1", g=2.0)
    state, step = domain.reset(KEY), jax.jit(domain.step)
    theirs.reset(seed=int(state.seed))
    for torque in np.float32([[1], [-2], [0.5]]):
        step(KEY, state, -torque)
        (state, reward, _), expected = step(KEY, state, torque), theirs.step(torque)
        np.testing.assert_allclose(
            [*domain.observe(state), reward], [*expected[0], expected[1]], rtol=1e-6
        )
    assert jaxcur.Task("swing", domain, 5).max_steps == 200


def test_a_published_table_runs_compiled_with_the_originals_chances():
    domain = jaxcur.Gymnasium.create("FrozenLake-v1", desc=["FHF", "FSG"], success_rate=0.5)
    keys = jax.random.split(KEY, 4000)
    after, rewards, ends = jax.vmap(domain.step, (0, None, None))(keys, domain.reset(KEY), 2)
    assert not domain.python_callback and domain.observe(domain.reset(KEY)).tolist() == [1, 1]
    np.testing.assert_allclose(np.bincount(after) / 4000, [0, 0.25, 0, 0, 0.25, 0.5], atol=0.03)
    assert (rewards == (after == 5)).all() and (ends == (after != 4)).all()
    assert jaxcur.Gymnasium.create("FrozenLake-v1").return_range == (
        0,
        pytest.approx(0.744, abs=1e-3),
    )
    taxis = [jaxcur.Gymnasium.create("Taxi", fickle_passenger=fickle) for fickle in (False, True)]
    assert [taxi.python_callback for taxi in taxis] == [False, True]


@pytest.mark.slow
def test_a_file_names_an_environment_and_wrappers_of_ones_own(tmp_path, command, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    (tmp_path / "my_signs.py").write_text(
        "import gymnasium\ngymnasium.register('Signs-v0', 'tests.envs.test_gymnasium:Sign')"
    )
    text = 'domain = "gymnasium"\nfinal = "a"\ntrials = 2\n[[tasks]]\nname = "a"\nepisodes = 30\n'
    text += (
        'env = "my_signs:Signs-v0"\npay = 5\nwrappers = [{ name = "ClipReward", max_reward = 2 }]'
    )
    (tmp_path / "signs.toml").write_text(text)
    try:
        here, there = (
            json.loads(command("evaluate", tmp_path / "signs.toml", "--json", f"--workers={n}")[1])
            for n in (1, 2)
        )
    finally:
        del gymnasium.registry["Signs-v0"]
    assert here == there and here["metrics"]["max_return"] == 6


def test_an_environments_arguments_and_code_are_in_the_key():
    class Other(Sign):
        pass

    def key(env, **arguments):
        task = jaxcur.Task("a", jaxcur.Gymnasium.create(env, **arguments), 1)
        return experiment_key(jaxcur.Experiment([task], "a"))

    assert len({key(Sign), key(Sign), key(Sign, pay=2), key(Other)}) == 3


def test_the_frozenlake_example(command):
    path = ROOT / "examples" / "frozenlake.toml"
    assert "holds on held-out trials" in command("search", path)[1]
    assert_identical(*(jaxcur.Evaluator(path, workers=n).evaluate([["pond"]]) for n in (1, 2)))


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Sign(), {}, "and not a live environment"),
        ("CartPol-v1", {}, "Did you mean: `CartPole`"),
        ("nowhere:Mine-v0", {}, "'nowhere' cannot be imported"),
        ("CartPole-v1", {"lenght": 1}, "unexpected keyword argument 'lenght'"),
        ("CartPole-v1", {"wrappers": ["Nothing"]}, "wrappers: 'Nothing' cannot be imported"),
        (lambda: 3, {}, "not a gymnasium.Env"),
    ],
)
def test_mistakes(env, arguments, message):
    with pytest.raises(jaxcur.InputError, match=message):
        jaxcur.Gymnasium.create(env, **arguments)


def test_a_live_environment_as_a_domain_is_told_what_to_pass():
    with pytest.raises(jaxcur.InputError, match=r"pass its id or a function .* jaxcur.Gymnasium"):
        jaxcur.Evaluator(jaxcur.Experiment([jaxcur.Task("a", Sign(), 1)], "a"))
