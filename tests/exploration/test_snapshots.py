"""The ways back to a state of a Python environment."""

import gymnasium
import numpy as np
import pytest

from jaxcur.envs.gymnasium.snapshots import sound_snapshots
from tests.exploration.tasks import Corridor, Locked, WithOwnMethods


def stacked():
    env = gymnasium.wrappers.TimeLimit(Corridor(), 40)
    return gymnasium.wrappers.FrameStackObservation(env, 3)


def hopper():
    pytest.importorskip("mujoco")
    return gymnasium.make("Hopper-v5", terminate_when_unhealthy=False, max_episode_steps=40)


def ant():
    pytest.importorskip("mujoco")  # Its reward reads positions that a step leaves behind.
    return gymnasium.make("Ant-v5", terminate_when_unhealthy=False, max_episode_steps=40)


@pytest.mark.parametrize("make", [stacked, hopper, ant])
def test_a_snapshot_has_what_a_copy_forgets_and_the_wrappers_state(make):
    first, second = make(), make()
    for env in (first, second):
        env.reset(seed=7)
    actions = np.random.default_rng(0).uniform(-1, 1, (40, *first.action_space.shape))
    for action in actions[:30]:
        first.step(action)
    snapshots = sound_snapshots(make)
    assert snapshots.restore(second, snapshots.take(first, "attached")) == "attached"
    for action in actions[30:]:
        np.testing.assert_equal(last := second.step(action)[:4], first.step(action)[:4])
    assert last[3]


def test_state_that_cannot_be_reached_needs_the_environments_own_methods():
    assert sound_snapshots(Locked) is None
    assert "get_state" in sound_snapshots(WithOwnMethods).description
