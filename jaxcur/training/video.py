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
from jaxcur.training.stepwise_play import environment, frame, replayed, steps

_MOST_A_SECOND, _GIF_SIDE = 30, 360

_EPISODES, _FRAMES_OF_EACH, _MILLISECONDS, _ACTIONS = 3, 60, 120, 200


def check_video(path: str | os.PathLike[str]) -> None:
    if (suffix := Path(path).suffix.lower()) not in (".gif", ".mp4"):
        raise InputError(f"video: should end in .mp4 or .gif, and {os.fspath(path)!r} does not")
    if suffix == ".mp4":
        import_extra("imageio_ffmpeg", "video")


def stride_for(steps_a_second: float) -> int:
    """Returns how many steps a frame stands for."""
    return int(np.ceil(steps_a_second / _MOST_A_SECOND))


def write_video(path: str | os.PathLike[str], frames: Iterator[np.ndarray], rate: float) -> None:
    is_gif = Path(path).suffix.lower() == ".gif"
    write_bytes(path, gif(map(small, frames), 1000 / rate) if is_gif else _mp4(frames, rate))


def small(frame: np.ndarray) -> Image.Image:
    image = Image.fromarray(frame)
    image.thumbnail((_GIF_SIDE, _GIF_SIDE))
    return image.quantize(method=Image.Quantize.FASTOCTREE)  # A GIF's own way is slow.


def gif(images: Iterable[Image.Image], milliseconds: float) -> bytes:
    first, *rest = images
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
    return file.getvalue()


def _mp4(frames: Iterator[np.ndarray], rate: float) -> bytes:
    first, write_frames = next(frames), import_extra("imageio_ffmpeg", "video").write_frames
    height, width = (side - side % 2 for side in first.shape[:2])  # The codec needs even sides.
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "video.mp4")
        with contextlib.closing(
            write_frames(file, (width, height), fps=rate, macro_block_size=2)
        ) as writer:
            writer.send(None)
            for each in itertools.chain([first], frames):
                writer.send(np.ascontiguousarray(each[:height, :width, :3]))
        return file.read_bytes()


def animation(task: Task, policy: Actor) -> dict[str, str]:
    """Returns what the template needs. It is empty where the environment cannot draw itself."""
    if not (isinstance(task.domain, PythonEnvironment) or has_own_picture(task.domain)):
        return {}
    seeds = level_seeds(task.domain, evaluation=True) or range(_EPISODES)
    if uses_mujoco(task.domain):  # Without a GPU, its frames are slow.
        return {"no_animation": "For a video of this agent, use jaxcur play."}
    try:
        with environment(task, drawn=True, small=True) as env:
            episodes = [_episode(env, steps(task, env, policy, seed)) for seed in seeds[:_EPISODES]]
    except Exception as error:  # The environment is the user's code.
        return {"no_animation": f"There is no animation: {error}"}
    returns = listed([number(total) for _, total in episodes])
    return {
        "animation": _url(each for frames, _ in episodes for each in frames),
        "animation_caption": (
            f"The first {_EPISODES} of its episodes in the final task, with returns of {returns}. "
            "Long ones are sped up."
        ),
    }


def solution_shown(task: Task, solution: Mapping[str, Any]) -> dict[str, str]:
    """Returns what the template needs of a solution, as `ExplorationRecord` has it."""
    names, actions = task.domain.actions, solution["actions"]
    words = [names[x] if isinstance(x, int) else str(np.round(x, 2).tolist()) for x in actions]
    shown = {"solution_actions": " ".join(words[:_ACTIONS]) + " …" * bool(words[_ACTIONS:])}
    if isinstance(task.domain, PythonEnvironment) and not uses_mujoco(task.domain):
        given = [original_action(action, interface_of(task)) for action in actions]
        # The environment is the user's code.
        with contextlib.suppress(Exception), environment(task, drawn=True, small=True) as env:
            frames, total = _episode(env, replayed(task, env, solution["seed"], given))
            # Chance, or a level's own parameters, would make it another episode.
            if math.isclose(total, solution["return"], rel_tol=1e-3):
                shown["solution_animation"] = _url(frames)
    return shown


def _url(frames: Iterable[Image.Image]) -> str:
    return f"data:image/gif;base64,{base64.b64encode(gif(frames, _MILLISECONDS)).decode()}"


def _episode(env: Any, played: Iterable[tuple[Any, ...]]) -> tuple[list[Image.Image], float]:
    frames, stride, total = list[Image.Image](), 1, 0.0
    for time, (reward, *_) in enumerate(played):
        total += reward
        if time % stride == 0:
            frames.append(small(frame(env)))
        if len(frames) > _FRAMES_OF_EACH:
            frames, stride = frames[::2], 2 * stride
    return [*frames, *[small(frame(env))] * 4], total
