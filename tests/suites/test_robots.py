"""Gymnasium's robots, from their ids to a video. They need their extras."""

import importlib.util

import pytest
from PIL import Image

import jaxcur
from jaxcur.envs import mujoco_setup

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "module", "variables"),
    [("Hopper", "mujoco", 11), ("FetchReach-v4", "gymnasium_robotics", 16)],
)
def test_a_robot_is_trained_and_drawn(name, module, variables, command, tmp_path, no_report):
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is not installed")
    can_draw = mujoco_setup.choose_backend()
    assert command("train", name, "--total_steps=1024", f"--out={tmp_path}")[0] == 0
    assert jaxcur.load_policy(tmp_path / "policy.npz").header["size"] == variables
    flags = "--episodes=1", "--set=max_steps=6", f"--video={tmp_path / 'robot.gif'}"
    status, _, errors = command("play", tmp_path, *flags)
    if can_draw:
        assert status == 0 and Image.open(tmp_path / "robot.gif").n_frames > 1
    else:
        assert status == 2 and "libosmesa6" in errors
