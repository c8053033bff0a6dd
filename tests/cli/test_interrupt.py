"""Ctrl-C prints our own message alone, and closes the environments."""

import os
import signal
import subprocess
import sys
import time

import pytest

MODULE = """
import pathlib, time
import gymnasium, numpy as np

def note(text):
    with open("events", "a") as file:
        file.write(text)

class Waiting(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    steps = 0

    def __init__(self):
        note("m")

    def close(self):
        note("c")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 500:  # No check before training takes so many.
            pathlib.Path("training").touch()
            time.sleep(600)
        return np.zeros(1, np.float32), float(action), False, False, {}

gymnasium.register("Waiting-v0", Waiting, max_episode_steps=50)
"""


@pytest.mark.slow
@pytest.mark.parametrize("trials", [1, 2])
def test_ctrl_c_during_training(trials, tmp_path):
    (tmp_path / "waiting.py").write_text(MODULE)
    command = ["train", "waiting:Waiting-v0", "--workers=2", f"--trials={trials}", "--out=out"]
    with subprocess.Popen(
        [sys.executable, "-m", "jaxcur", *command],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as run:
        while run.poll() is None and not (tmp_path / "training").exists():
            time.sleep(0.05)
        os.killpg(run.pid, signal.SIGINT)
        said = run.communicate()[1]
    assert run.returncode == 130
    assert said.splitlines()[-1].startswith("jaxcur: interrupted")
    assert "Traceback" not in said
    events = (tmp_path / "events").read_text()
    # A second trial may be in the middle of making one.
    assert events.count("m") - events.count("c") < trials
