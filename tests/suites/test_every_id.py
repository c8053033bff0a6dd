"""Traces a step of every id that needs no download. They need their extras."""

import importlib
import math

import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.built_in import random_action

pytestmark = pytest.mark.slow


def offline_ids(suite):
    ids = sorted(suite.ids())
    if suite is jaxcur.Playground:  # The other robots' models are downloaded.
        return importlib.import_module("mujoco_playground").dm_control_suite.ALL_ENVS
    return [name for name in ids if not name.startswith(("Sokoban", "XLand"))]


@pytest.mark.parametrize("name", ["Brax", "Playground", "Jumanji", "XLand", "Craftax"])
def test_every_id_takes_a_step(name, subtests):
    suite, key = getattr(jaxcur, name), jax.random.key(0)
    pytest.importorskip(suite.library)
    for env in offline_ids(suite):
        with subtests.test(env):
            domain = suite.create(env)
            spec = jaxcur.Task("t", domain, steps=1024).spec
            state = jax.eval_shape(domain.reset, key)
            action = random_action(domain, np.random.default_rng(0))
            after, *outcome = jax.eval_shape(domain.transition, key, state, action)
            assert [each.shape for each in outcome] == [()] * 3
            assert jax.eval_shape(domain.observe, after).shape == (len(domain.variables),)
            if suite is jaxcur.Jumanji:
                mask = getattr(state[1], "action_mask", None)
                assert spec.has_masks == (mask is not None)
                outputs = sum(spec.action_choices) or len(domain.actions)
                assert mask is None or math.prod(mask.shape) == outputs
