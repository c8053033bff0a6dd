"""The GPU's way to collect a rollout, beside the CPU's."""

import functools

import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.ppo.rollout import collect, collect_in_few_kernels
from jaxcur.tasks.buffer import TaskBuffer
from tests.experiments.test_families import Street


@pytest.mark.parametrize("memory", [0, 4])
@pytest.mark.slow
def test_both_give_the_same_rollout(memory):
    tasks = tuple(jaxcur.Task(str(n), Street(n), max_steps=5, steps=64) for n in (1, 3))
    agent = {"hidden": [8], "envs": 4, "horizon": 18, "memory": memory}
    learner, seed = jaxcur.PPO(tasks, agent, batch_size=2), np.uint32([1, 2])
    algorithm, env = learner.algorithm, learner.env(tasks, False)

    @functools.partial(jax.jit, static_argnums=0)
    def collected(way, weights):
        now, draws = (
            algorithm.begin(env, weights, seed),
            algorithm.draws(seed, 0, TaskBuffer.listing(np.full(2, 0.5))),
        )
        forward = functools.partial(algorithm.forward, weights)
        return way(forward, env, now.envs, now.memory, draws)

    ours, theirs = (
        collected(way, algorithm.new_weights(seed)) for way in (collect_in_few_kernels, collect)
    )
    assert 0 < np.count_nonzero(ours[2].cut_values) < ours[2].ended.sum()
    for a, b in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)
