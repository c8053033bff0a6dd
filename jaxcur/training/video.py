"""Episodes as moving pictures: the video of `play`, and the GIFs in a training's report."""

import base64
import contextlib
import io
import itertools
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxcur.envs.built_in import uses_mujoco
from jaxcur.envs.capabilities import PythonEnvironment, level_seeds
from jaxcur.envs.observations import interface_of, original_action
from jaxcur.envs.stepping import has_own_picture
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, import_extra
from jaxcur.files import write_bytes
from jaxcur.learners.actors import Actor
from jaxcur.text import listed, number
from jaxcur.training.stepwise_play import PlayedStep, environment, frame, replayed, steps

_MOST_FRAMES_A_SECOND = 30
_GIF_SIDE = 360  # In pixels.

# What a report shows.
_EPISODES = 3
_FRAMES_OF_EACH = 60
_MILLISECONDS = 120  # For one frame.
_ACTIONS = 200  # The most actions of a solution that are shown.


def check_video(path: str | os.PathLike[str]) -> None:
    """Raises `InputError` unless the path names a kind of video that can be written here."""
    if (suffix := Path(path).suffix.lower()) not in (".gif", ".mp4"):
        raise InputError(f"video: should end in .mp4 or .gif, and {os.fspath(path)!r} does not")
    if suffix == ".mp4":
        import_extra("imageio_ffmpeg", "video")


def stride_for(steps_a_second: float) -> int:
    """Returns how many steps a frame stands for."""
    return int(np.ceil(steps_a_second / _MOST_FRAMES_A_SECOND))


def write_video(path: str | os.PathLike[str], frames: Iterator[np.ndarray], rate: float) -> None:
    """Writes frames [height, width, channels] as a GIF or an MP4, at `rate` frames a second."""
    is_gif = Path(path).suffix.lower() == ".gif"
    write_bytes(path, gif(map(small, frames), 1000 / rate) if is_gif else _mp4(frames, rate))


def small(frame: np.ndarray) -> Image.Image:
    """Returns a frame with the size and the few colours that a GIF takes."""
    image = Image.fromarray(frame)
    image.thumbnail((_GIF_SIDE, _GIF_SIDE))
    return image.quantize(method=Image.Quantize.FASTOCTREE)  # A GIF's own way is slow.


def gif(images: Iterable[Image.Image], milliseconds: float) -> bytes:
    """Returns the contents of a looping GIF, which shows each image for so many milliseconds."""
    first, *rest = images
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
    return file.getvalue()


def _mp4(frames: Iterator[np.ndarray], rate: float) -> bytes:
    first = next(frames)
    write_frames = import_extra("imageio_ffmpeg", "video").write_frames
    height, width = (side - side % 2 for side in first.shape[:2])  # The codec needs even sides.
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "video.mp4")
        with contextlib.closing(
            write_frames(file, (width, height), fps=rate, macro_block_size=2)
        ) as writer:
            writer.send(None)
            for picture in itertools.chain([first], frames):
                writer.send(np.ascontiguousarray(picture[:height, :width, :3]))
        return file.read_bytes()


def animation(task: Task, policy: Actor) -> dict[str, str]:
    """Returns the report's fields for a GIF of a few episodes, or none if nothing can be drawn."""
    if not (isinstance(task.domain, PythonEnvironment) or has_own_picture(task.domain)):
        return {}
    seeds = level_seeds(task.domain, evaluation=True) or range(_EPISODES)
    if uses_mujoco(task.domain):  # Without a GPU, MuJoCo draws frames slowly.
        return {"no_animation": "For a video of this agent, use jaxcur play."}
    try:
        with environment(task, drawn=True, small=True) as env:
            episodes = [_episode(env, steps(task, env, policy, seed)) for seed in seeds[:_EPISODES]]
    except Exception as error:  # The environment is the user's code.
        return {"no_animation": f"There is no animation: {error}"}
    returns = listed([number(total) for _, total in episodes])
    return {
        "animation": _url(image for frames, _ in episodes for image in frames),
        "animation_caption": (
            f"The first {_EPISODES} of its episodes in the final task, with returns of {returns}. "
            "Long ones are sped up."
        ),
    }


def solution_shown(task: Task, solution: Mapping[str, Any]) -> dict[str, str]:
    """Returns the report's fields for a solution, which is as `ExplorationRecord` has it."""
    names, actions = task.domain.actions, solution["actions"]
    words = [
        names[move] if isinstance(move, int) else str(np.round(move, 2).tolist())
        for move in actions
    ]
    if len(words) > _ACTIONS:
        words = [*words[:_ACTIONS], "…"]
    shown = {"solution_actions": " ".join(words)}
    if isinstance(task.domain, PythonEnvironment) and not uses_mujoco(task.domain):
        env_actions = [original_action(action, interface_of(task)) for action in actions]
        # The environment is the user's code.
        with contextlib.suppress(Exception), environment(task, drawn=True, small=True) as env:
            frames, total = _episode(env, replayed(task, env, solution["seed"], env_actions))
            # Chance, or a level's own parameters, would make it another episode.
            if math.isclose(total, solution["return"], rel_tol=1e-3):
                shown["solution_animation"] = _url(frames)
    return shown


def _url(frames: Iterable[Image.Image]) -> str:
    """Returns a GIF of the frames as a data URL."""
    return f"data:image/gif;base64,{base64.b64encode(gif(frames, _MILLISECONDS)).decode()}"


def _episode(env: Any, played: Iterable[PlayedStep]) -> tuple[list[Image.Image], float]:
    """Returns an episode's frames and its return. A long episode's frames are thinned out."""
    frames: list[Image.Image] = []
    stride = 1
    total = 0.0
    for time, step in enumerate(played):
        total += step.reward
        if time % stride == 0:
            frames.append(small(frame(env)))
        if len(frames) > _FRAMES_OF_EACH:
            frames = frames[::2]
            stride *= 2
    pause_at_the_end = [small(frame(env))] * 4
    return frames + pause_at_the_end, total
