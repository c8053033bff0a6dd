"""On a machine without sound or a display, only our own messages are printed."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("pygame")

_SET_BY_A_DESKTOP = ("SDL_", "DISPLAY", "WAYLAND_", "XDG_RUNTIME_DIR", "PYGAME_")
_NOISY = """
import warnings

def make_noise():
    import pygame

    pygame.init()
    warnings.warn_explicit("no display", UserWarning, "glfw.py", 1, module="glfw")
    return pygame.mixer.get_init() is not None, pygame.display.get_driver()
"""


def run(*arguments, folder, **variables):
    bare = {k: v for k, v in os.environ.items() if not k.startswith(_SET_BY_A_DESKTOP)}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=bare | variables,
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stdout, done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems always have a display.")
@pytest.mark.parametrize(
    ("variables", "driver"), [({}, "dummy"), ({"SDL_VIDEODRIVER": "offscreen"}, "offscreen")]
)
def test_this_process_and_its_workers_are_quiet(tmp_path, variables, driver):
    script = f"""{_NOISY}
import os
from jaxcur.headless import quiet_media
from jaxcur.parallel.processes import process_pool

print(process_pool(1, None).submit(make_noise).result())
with quiet_media():
    with quiet_media():
        assert "SDL_AUDIODRIVER" not in os.environ
    print(make_noise())
os.system("echo after: $SDL_AUDIODRIVER >&2")
"""
    output, errors = run("-c", script, folder=tmp_path, **variables)
    assert (output, errors) == (f"{(True, driver)}\n" * 2, "after:\n")


@pytest.mark.slow
def test_train_and_play_draw_without_noise(tmp_path):
    trained = ["train", "FrozenLake-v1", "--total_steps=4096", "--out=lake"]
    played = ["play", "lake", "--episodes=1", "--video=lake.gif"]
    for arguments in (trained, played):
        printed = "".join(run("-m", "jaxcur", *arguments, folder=tmp_path))
        assert not [word for word in ("ALSA", "XDG_", "SDL", "pygame") if word in printed]
    assert "data:image/gif" in (tmp_path / "lake" / "report.html").read_text()
    assert (tmp_path / "lake.gif").exists()
