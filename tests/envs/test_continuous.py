import gymnasium
import gymnax
import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.domain_keys import variant
from jaxcur.envs.mountaincar import CarState
from jaxcur.learners.features import inputs_of
from jaxcur.learners.sarsa.tiles import normalized_inputs
from jaxcur.storage.migrations import corrections

KEY = jax.random.key(0)


@pytest.mark.parametrize("power", [0.001, 0.003])
def test_mountaincar_steps_in_lockstep_with_gymnasium(power):
    theirs, ours = gymnasium.make("MountainCar-v0").unwrapped, jaxcur.MountainCar.create(power)
    theirs.force, step, rng = power, jax.jit(ours.step), np.random.default_rng(0)
    state, ends, walls = CarState(*theirs.reset(seed=0)[0]), 0, 0
    for _ in range(1500):
        action = int(rng.integers(3)) if rng.random() < 0.2 else 2 * int(theirs.state[1] > 0)
        expected, reward, terminated, _, _ = theirs.step(action)
        state, *outcome = step(KEY, state, action)
        np.testing.assert_allclose(ours.observe(state), expected, atol=1e-4)
        assert outcome == [reward, terminated]
        ends, walls = ends + terminated, walls + (theirs.state[0] == -1.2)
        if terminated:
            state = CarState(*theirs.reset()[0])
    assert ends > 2 and walls > 0


def test_gymnax_keeps_the_last_state_and_has_no_time_limit():
    domain = jaxcur.Gymnax.create("CartPole-v1", length=1, max_steps_in_episode=3)
    env, _ = gymnax.make("CartPole-v1")
    state, steps, terminal = domain.reset(KEY), 0, False
    while not terminal:
        expected = env.step_env(KEY, state.inner, 1, domain.params)[0]
        state, _, terminal = domain.step(KEY, state, 1)
        np.testing.assert_array_equal(domain.observe(state), expected)
        steps += 1
    assert steps > 3
    assert abs(domain.observe(state)[2]) > domain.params.theta_threshold_radians


def test_gymnax_variables_without_bounds_ask_for_a_range(tmp_path):
    path = tmp_path / "poles.toml"
    text = 'domain = "gymnax"\nfinal = "a"\n[[tasks]]\nname = "a"\nepisodes = 80\n'
    text += 'env = "cartpole-v1"\n'
    path.write_text(text)
    with pytest.raises(jaxcur.InputError, match="'obs1': it has no bounds"):
        jaxcur.Evaluator(path)
    path.write_text(text + "variables = { obs2 = {}, obs3 = { range = [-3, 3] } }\n")
    (result,) = jaxcur.Evaluator(path).evaluate([()])
    assert 8 <= result.returns.min() < result.returns.max() <= 500


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "CartPole-v1", "length": "long"}, "length: should be a number"),
        ({"env": "DiscountingChain-bsuite", "reward_timestep": 3}, "a list of numbers"),
        ({"env": "DeepSea-bsuite", "size": "big"}, "cannot be made"),
        ({"env": "CartPole-v1", "lenght": 1}, "did you mean 'length'"),
    ],
)
def test_gymnax_mistakes(arguments, message):
    with pytest.raises(jaxcur.InputError, match=message):
        jaxcur.Gymnax.create(**arguments)


def test_gymnax_takes_constructor_arguments_arrays_and_any_observation():
    assert len(jaxcur.Gymnax.create("DeepSea-bsuite", size=4).variables) == 16
    chain = jaxcur.Gymnax.create("DiscountingChain-bsuite", reward_timestep=[1, 2, 3, 4, 5])
    assert chain.params.reward_timestep.tolist() == [1, 2, 3, 4, 5]
    lake = jaxcur.Task("lake", jaxcur.Gymnax.create("FrozenLake-misc"), 1)
    tiles = normalized_inputs(lake, np.arange(16.0)[:, None]) // inputs_of(lake)[0].width
    assert len(np.unique(tiles)) == 16
    bandit = jaxcur.Task("bandit", jaxcur.Gymnax.create("SimpleBandit-bsuite"), 1)
    assert inputs_of(bandit)[0].high == 2


def test_a_value_past_gymnaxs_bounds_is_not_absent():
    domain = jaxcur.Gymnax.create("GaussianBandit-misc")
    task, state = jaxcur.Task("bandit", domain, 10), domain.reset(KEY)
    seen = np.asarray(domain.step(KEY, state, 1)[0].observation)
    assert (normalized_inputs(task, np.array([seen, seen + 1000, seen - 1000])) < 1).all()
    assert any(
        v.low < declared.low
        for v, declared in zip(inputs_of(task).values(), domain.variables, strict=True)
    )


def test_sarsa_refuses_continuous_actions_and_says_what_takes_them():
    task = jaxcur.Task("swing", jaxcur.Gymnax.create("Pendulum-v1"), steps=2000)
    assert task.max_steps == 200
    with pytest.raises(jaxcur.InputError, match=r'continuous actions.*kind = "ppo"'):
        jaxcur.Evaluator(jaxcur.Experiment([task], "swing"))


@pytest.mark.parametrize("change", [{"masspole": 1.0}, {"length": 2.0}, {"masscart": 3.0}])
def test_what_is_derived_from_a_parameter_follows_it(change):
    true = {"masscart": 1.0, "masspole": 0.1, "length": 0.5} | change
    expected = [true["masscart"] + true["masspole"], true["masspole"] * true["length"]]
    longer = jaxcur.Gymnax.create("CartPole-v1", length=0.7, masspole=0.3)
    python = jaxcur.Gymnasium.create("CartPole-v1", attributes=change)
    for made in (
        jaxcur.Gymnax.create("CartPole-v1", **change).params,
        variant(longer, None, true).params,
        longer.with_parameters(true).params,
        python.make_env().unwrapped,
    ):
        assert [made.total_mass, made.polemass_length] == pytest.approx(expected)
    assert jaxcur.Gymnax.create("CartPole-v1", total_mass=9, **change).params.total_mass == 9
    assert gymnasium.make("CartPole-v1").unwrapped.total_mass == 1.1
    assert list(corrections.of_task(jaxcur.Task("t", python, 1))) == ["derived attributes"]
    lighter = jaxcur.Gymnasium.create("CartPole-v1", attributes={"gravity": 3.0})
    assert not list(corrections.of_task(jaxcur.Task("t", lighter, 1)))
