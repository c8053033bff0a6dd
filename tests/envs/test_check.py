import itertools

import jax
import jax.numpy as jnp
import pytest

import jaxcur
from tests.helpers import dude, grid


class Line:
    actions = ("stay", "go")
    variables = (jaxcur.Variable("x", 0, 3),)

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        return state + action, -1.0, state + action == 3

    def observe(self, state):
        return state[None]


@pytest.mark.parametrize(
    "build",
    [
        Line,
        lambda: grid("F.T A..", slip=0.2),
        lambda: dude(".... >B.E ####"),
        jaxcur.MountainCar.create,
        lambda: jaxcur.Gymnax.create("CartPole-v1"),
    ],
)
def test_sound_domains_pass(build):
    assert jaxcur.check_domain(build(), steps=5) is None


COUNTER = itertools.count()


@pytest.mark.parametrize(
    ("member", "broken", "message"),
    [
        ("actions", 2, "actions should be"),
        ("variables", ["x"], "jaxcur.Variable"),
        ("step", lambda _, k, s, a: (s, -1.0), r"\(state, reward, terminal\)"),
        ("step", lambda _, k, s, a: (s + 0.5, -1.0, False), "dtypes must not change"),
        ("step", lambda _, k, s, a: (s, jnp.ones(2), False), "reward should be a scalar"),
        ("step", lambda _, k, s, a: (s, -1.0, s), "one boolean"),
        ("step", lambda _, k, s, a: (s, jnp.nan, False), "reward nan"),
        ("step", lambda _, k, s, a: (s + 1 if a else s, -1.0, False), "step must be .* jnp.where"),
        ("observe", lambda _, s: jnp.ones(1) if s else jnp.zeros(1), "observe must be traceable"),
        ("step", lambda _, k, s, a: (s, float(next(COUNTER)), False), "not pure"),
        ("observe", lambda _, s: s, r"shape \(1,\)"),
    ],
)
def test_each_fault_is_explained(member, broken, message):
    with pytest.raises(jaxcur.InputError, match=message):
        jaxcur.check_domain(type("Broken", (Line,), {member: broken})())


def test_a_finite_domain_is_tabulated_unless_it_uses_its_key():
    class Noisy(Line):
        def step(self, key, state, action):
            return super().step(key, state, action * jax.random.bernoulli(key, 0.999))

    assert jaxcur.Task("line", Line(), 1).optimal_return == -3
    assert jaxcur.Task("noisy", Noisy(), 1).transitions is None


@pytest.mark.parametrize("kind", ["sarsa", pytest.param("ppo", marks=pytest.mark.slow)])
def test_a_state_may_hold_a_random_key(kind, tmp_path, no_report):
    class Drift:
        actions, variables = ("left", "right"), (jaxcur.Variable("x", -5, 5),)

        def reset(self, key):
            return key, jnp.int32(0)

        def step(self, key, state, action):
            own, noise = jax.random.split(state[0])
            x = state[1] + (2 * action - 1) * jax.random.bernoulli(noise, 0.9)
            return (own, x), jnp.float32(x > 4), jnp.abs(x) > 4

        def observe(self, state):
            return jnp.float32(state[1])[None]

    jaxcur.check_domain(drift := Drift())
    tasks = [jaxcur.Task(name, drift, steps=8192) for name in "st"]
    experiment = jaxcur.Experiment(tasks, "t", agent={"kind": kind}, trials=2)
    for _ in range(2):  # The second time it is read from its checkpoint.
        assert jaxcur.train(experiment, out=tmp_path / "run", workers=1).first.final_return > 0.9
        (tmp_path / "run" / "auto-0" / "policy.npz").unlink()
    with jaxcur.Evaluator(experiment, store=tmp_path / "store", workers=2) as evaluator:
        assert evaluator.evaluate([["s"]])[0].metrics["max_return"] > 0.9
