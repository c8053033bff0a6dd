"""Sarsa(λ) mixes domains that differ in plain Python numbers."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.envs import dynamics
from jaxcur.envs.stacking import Stack, compiled_forms, in_one_shape
from tests.helpers import grid


@chex.dataclass(frozen=True)
class Walk:
    length: float
    actions = ("back", "ahead")
    variables = (jaxcur.Variable("x", 0, 1),)

    def reset(self, key):
        return jnp.float32(0)

    def step(self, key, state, action):
        state = jnp.maximum(state + 2 * action - 1 + 0.1 * jax.random.normal(key), 0)
        return state, jnp.float32(-1), state >= self.length

    def observe(self, state):
        return jnp.array([state / self.length])


@chex.dataclass(frozen=True)
class Branching(Walk):
    """Its number cannot be traced."""

    def step(self, key, state, action):
        state, _, terminal = Walk.step(self, key, state, action)
        return state, -1 if self.length > 2 else -0.5, terminal


@chex.dataclass(frozen=True)
class CutOff(Walk):
    def is_truncated(self, state):
        return state > float(self.length) / 2


@chex.dataclass(frozen=True)
class Wide(Walk):
    def reset(self, key):
        return jnp.zeros(int(self.length))

    def step(self, key, state, action):
        return state + jax.random.normal(key), jnp.float32(-1), state[0] > 1

    def observe(self, state):
        return state[:1]


def walks(kind, number=float):
    return [jaxcur.Task(f"t{n}", kind(length=number(n)), episodes=20) for n in (2, 3, 8)]


@pytest.mark.parametrize(
    "tasks",
    [
        walks(Walk),
        walks(Walk, int),
        walks(Branching),
        walks(CutOff),
        [jaxcur.Task(str(slip), grid("A...T", slip=slip), 5) for slip in (0.1, 0.9)],
    ],
    ids=["floats", "integers", "if", "truncation", "slip"],
)
def test_each_task_of_a_stack_behaves_as_it_does_alone(tasks):
    def played(domain):
        def step(state, key):
            state, *outcome = dynamics.transition(domain, key, state, jnp.int32(1))
            seen = domain.observe(state), *outcome, dynamics.truncated(domain, state)
            return state, jnp.hstack([jnp.float32(each) for each in seen])

        keys = jax.random.split(jax.random.key(0), 6)
        return jax.lax.scan(step, domain.reset(keys[0]), keys)[1]

    stack = Stack.of(in_one_shape(compiled_forms(tasks, evaluation=False)))
    together = jax.jit(jax.vmap(lambda row: played(stack.at(row).domain)))(jnp.arange(len(tasks)))
    np.testing.assert_allclose(together, [played(task.domain) for task in tasks], rtol=1e-6)


@pytest.mark.slow
def test_plain_floats_get_the_baselines_that_arrays_do():
    def baselines(kind, number):
        metrics = {"threshold": -12, "regret_target": -8, "regret_floor": -50}
        experiment = jaxcur.Experiment(walks(kind, number)[1:], "t8", metrics=metrics)
        compared = jaxcur.compare_curricula(experiment, ["t3"], trials=4)
        assert not compared.reasons
        return compared.data.values["regret"]

    expected = baselines(Walk, jnp.float32)
    assert {"uniform", "teacher"} <= expected.keys()
    np.testing.assert_equal(baselines(Walk, float), expected)
    np.testing.assert_equal(baselines(Branching, float), expected)


def test_tasks_whose_states_differ_in_shape_are_refused():
    with pytest.raises(jaxcur.InputError, match=r"stage 't2\+t3': Sarsa.* mixes tasks that"):
        jaxcur.Evaluator(jaxcur.Experiment(walks(Wide), "t8", space={"mix": 2}))
