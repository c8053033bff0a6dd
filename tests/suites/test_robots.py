"""Gymnasium's robots, from their ids to a video. They need their extras."""

import importlib.util

import numpy as np
import pytest
from PIL import Image

import jaxcur
from jaxcur.envs import mujoco_setup

pytestmark = pytest.mark.slow


ROBOTS = [("Hopper", "mujoco", 11), ("FetchReach-v4", "gymnasium_robotics", 16)]


def video_of(name, module, command, folder):
    """Trains a robot and plays it. Returns the status and the errors of `play`."""
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is not installed")
    assert command("train", name, "--total_steps=1024", f"--out={folder}")[0] == 0
    flags = "--episodes=1", "--set=max_steps=6", f"--video={folder / 'robot.gif'}"
    status, _, errors = command("play", folder, *flags)
    return status, errors


@pytest.mark.parametrize(("name", "module", "variables"), ROBOTS)
def test_a_robot_is_trained_and_drawn(name, module, variables, command, tmp_path, no_report):
    if not mujoco_setup.choose_backend():
        pytest.skip("this machine has no library with which MuJoCo can draw")
    status, errors = video_of(name, module, command, tmp_path)
    assert status == 0, errors
    assert jaxcur.load_policy(tmp_path / "policy.npz").header["size"] == variables
    assert Image.open(tmp_path / "robot.gif").n_frames > 1


@pytest.mark.parametrize(("name", "module", "variables"), ROBOTS)
def test_a_video_is_refused_where_mujoco_cannot_draw(
    name, module, variables, command, tmp_path, no_report, monkeypatch
):
    monkeypatch.setattr(mujoco_setup, "choose_backend", lambda: False)
    status, errors = video_of(name, module, command, tmp_path)
    assert jaxcur.load_policy(tmp_path / "policy.npz").header["size"] == variables
    assert status == 2 and "libosmesa6" in errors
    assert not (tmp_path / "robot.gif").exists()


def test_a_mazes_ball_of_four_times_the_mass_has_the_constants_of_one():
    pytest.importorskip("gymnasium_robotics")
    usual = jaxcur.Gymnasium.create("PointMaze_UMaze-v3").make_env().unwrapped.point_env.model
    heavier = {"point_env.model.body_mass": (4 * usual.body_mass).tolist()}
    domain = jaxcur.Gymnasium.create("PointMaze_UMaze-v3", attributes=heavier)
    model = domain.make_env().unwrapped.point_env.model
    np.testing.assert_allclose(model.body_inertia, 4 * usual.body_inertia)
    np.testing.assert_allclose(model.dof_invweight0, usual.dof_invweight0 / 4)


def test_fetch_pushes_a_larger_block_and_keeps_its_constructors_welds():
    pytest.importorskip("gymnasium_robotics")
    usual = jaxcur.Gymnasium.create("FetchPush-v4").make_env().unwrapped.model
    larger = {"model.geom(object0).size": [0.05] * 3, "model.joint(robot0:slide0).damping": 5e10}
    model = jaxcur.Gymnasium.create("FetchPush-v4", attributes=larger).make_env().unwrapped.model
    # The file gives the block's mass, so only its inertia grows.
    np.testing.assert_allclose(model.body("object0").inertia, 4 * usual.body("object0").inertia)
    np.testing.assert_allclose(model.geom("object0").rbound, 2 * usual.geom("object0").rbound)
    np.testing.assert_array_equal(model.eq_data, usual.eq_data)
    assert model.joint("robot0:slide0").damping == 5e10


def test_adroits_actions_span_an_edited_range():
    pytest.importorskip("gymnasium_robotics")
    narrower = {"model.actuator_ctrlrange[0]": [0.0, 0.1]}
    env = jaxcur.Gymnasium.create("AdroitHandDoor-v1", attributes=narrower).make_env()
    env.reset(seed=0)
    env.step(env.action_space.high)
    assert env.unwrapped.data.ctrl[0] == pytest.approx(0.1)
