"""The benchmarks in examples/published are the tasks that they claim to be."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from tests.helpers import ROOT

KEY = jax.random.key(0)


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "published")
    return importlib.import_module


@pytest.mark.parametrize(("x", "crashes"), [(2.2, True), (2.3, False), (2.7, False), (2.8, True)])
def test_the_point_mass_passes_only_through_its_gate(example, x, crashes):
    mass = example("point_mass").PointMass()
    state, reward, has_crashed, _ = mass.step(KEY, jnp.array([x, 0.1, 0, -5]), jnp.zeros(2))
    assert has_crashed == crashes
    assert state[1] == pytest.approx(0 if crashes else -0.4, abs=0.01)
    assert reward == pytest.approx(np.exp(-0.6 * np.hypot(state[0], state[1] + 3)))


def test_a_mass_that_stays_at_its_start_has_the_return_of_a_geometric_series(example):
    def brake(observations):
        return -5 * observations[:, 2:4]

    found = example("point_mass").discounted_return(brake, episodes=4)
    assert found == pytest.approx(np.exp(-3.6) * (1 - 0.95**100) / 0.05, rel=0.01)


def test_a_walk_round_the_block_reaches_all_of_the_mazes_scored_goals(example):
    def straight(observations):
        return (observations[:, 2:4] - observations[:, :2]) / 0.3

    def round_the_block(observations):
        place, goal = observations[:, :2], observations[:, 2:4]
        first_leg = np.where(abs(goal[:, :1]) >= 5, [1, 0], [0, 1])
        has_turned = (first_leg * abs(goal - place)).sum(axis=1, keepdims=True) < 1e-3
        return np.where(has_turned, 1, first_leg) * straight(observations)

    share_reached = example("maze").share_reached
    assert share_reached(round_the_block, 100) == 1
    assert share_reached(lambda observations: 0 * straight(observations), 100) == 0


def test_hopper_has_eight_factors_around_its_own_physics(example):
    pytest.importorskip("mujoco")
    axes = example("hopper").experiment().family.family.axis_list
    assert [axis.ends for axis in axes] == [(0.05, 1.95)] * 8


def test_fetch_push_is_unchanged_at_its_own_values_and_easier_below(example):
    pytest.importorskip("gymnasium_robotics")
    fetch = example("fetch_push")
    ours, theirs = fetch.make(), fetch.Offsets(fetch.gymnasium.make(fetch.ENV))
    for seed in range(3):
        np.testing.assert_allclose(ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0], atol=1e-9)
        for action in np.random.default_rng(seed).uniform(-1, 1, (5, 4)):
            own, original = ours.step(action), theirs.step(action)
            np.testing.assert_allclose(own[0], original[0], atol=1e-6)
            assert own[1:4] == original[1:4]

    easiest = {"reach": 0, "push": 0, "turn": 0, "tolerance": 0.2, "hold": 0}
    offsets, _ = ours.reset(seed=0, options=easiest)
    assert np.linalg.norm(offsets[:2]) == pytest.approx(0.05)
    np.testing.assert_allclose(offsets[3:], offsets[:2] * 0.22 / 0.05)


@pytest.mark.slow
def test_the_default_teacher_reaches_much_of_the_maze_in_a_quarter_of_its_budget(example):
    maze = example("maze")
    assert maze.share_reached(jaxcur.train(maze.experiment(1_000_000)).policy()) > 0.25
