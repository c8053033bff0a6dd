"""The two loops that collect a rollout: for a CPU, and for a GPU."""

import functools

import chex
import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.ppo.rollout import _packed, _unpacked, collect, collect_in_few_kernels
from jaxcur.tasks.buffer import TaskBuffer, TaskValue
from tests.experiments.test_families import Street


@pytest.mark.parametrize("state", [{}, {"memory": 4}, {"history": 2}], ids=str)
@pytest.mark.slow
def test_both_give_the_same_rollout(state):
    tasks = tuple(jaxcur.Task(str(n), Street(n), max_steps=5, steps=64) for n in (1, 3))
    agent = {"hidden": [8], "envs": 4, "horizon": 18, **state}
    learner, seed = jaxcur.PPO(tasks, agent, batch_size=2), np.uint32([1, 2])
    algorithm, env = learner.algorithm, learner.env(tasks, False)

    @functools.partial(jax.jit, static_argnums=0)
    def collected(way, weights):
        now, draws = (
            algorithm.begin(env, weights, seed),
            algorithm.draws(seed, 0, TaskBuffer.listing(np.full(2, 0.5))),
        )
        forward = functools.partial(algorithm.forward, weights)
        return way(forward, algorithm.history, env, now.envs, now.memory, draws)

    ours, theirs = (
        collected(way, algorithm.new_weights(seed)) for way in (collect_in_few_kernels, collect)
    )
    assert 0 < np.count_nonzero(ours[2].cut_values) < ours[2].ended.sum()
    for a, b in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)


def test_packed_tasks_keep_every_bit_and_type():
    parameters = {
        "seed": np.int32([2**24 + 1, 1 - 2**31]),  # Neither would survive a float32.
        "lit": np.array([True, False]),
        "gravity": np.float32([[0.1, -9.81, np.inf], [1e-30, 0, 3]]),
    }
    tasks = TaskValue(np.int32([3, 0]), parameters=parameters, place=np.float32([[0.5], [2]]))
    steps = jax.tree.map(lambda x: np.stack([x, x[::-1], x]), tasks)
    for given in (tasks, steps):
        found = jax.jit(lambda x: _unpacked(tasks, _packed(x)))(given)
        chex.assert_trees_all_equal(jax.device_get(found), given, strict=True)
