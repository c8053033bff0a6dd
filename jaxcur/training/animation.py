"""A few episodes of a policy, as a GIF."""

import base64
import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from jaxcur.envs.task import Task
from jaxcur.learners.actors import Actor
from jaxcur.text import listed, number

_EPISODES, _FRAMES_OF_EACH, _SIDE, _MILLISECONDS = 3, 60, 360, 120


def animation(task: Task, policy: Actor) -> dict[str, str]:
    """Returns what the template needs. It is empty where the environment cannot draw itself."""
    if not task.traits.make_drawn_env:
        return {}
    seeds = task.traits.level_seeds[1] if task.traits.level_seeds else range(_EPISODES)
    try:
        if (env := task.traits.make_drawn_env()) is None:
            return {}
        with contextlib.closing(env):
            episodes = [_episode(env, policy, seed, task.max_steps) for seed in seeds[:_EPISODES]]
    except Exception as error:  # Drawing often needs a package or a display that training does not.
        return {"no_animation": f"The environment could not draw itself: {error}"}
    first, *rest = (frame for frames, _ in episodes for frame in frames)
    first.save(
        gif := io.BytesIO(),
        "GIF",
        save_all=True,
        append_images=rest,
        duration=_MILLISECONDS,
        loop=0,
    )
    returns = listed([number(total) for _, total in episodes])
    return {
        "animation": f"data:image/gif;base64,{base64.b64encode(gif.getvalue()).decode()}",
        "animation_caption": (
            f"The first {_EPISODES} of its episodes in the final task, with returns of {returns}. "
            "Long ones are sped up."
        ),
    }


def _episode(env: Any, policy: Actor, seed: int, limit: int) -> tuple[list[Image.Image], float]:
    frames, stride, total = list[Image.Image](), 1, 0.0
    for time, reward in enumerate(_rewards(env, policy, seed, limit)):
        total += reward
        if time % stride == 0:
            frames.append(_frame(env))
        if len(frames) > _FRAMES_OF_EACH:
            frames, stride = frames[::2], 2 * stride
    return [*frames, *[_frame(env)] * 4], total


def _rewards(env: Any, policy: Actor, seed: int, limit: int) -> Iterator[float]:
    """Yields 0 after the reset, and then each step's."""
    seen, _ = env.reset(seed=seed)
    policy.reset()
    yield 0
    for _ in range(limit):
        seen, reward, terminated, truncated, _ = env.step(policy(seen))
        yield float(reward)
        if terminated or truncated:
            return


def _frame(env: Any) -> Image.Image:
    image = Image.fromarray(np.asarray(env.render(), np.uint8))
    image.thumbnail((_SIDE, _SIDE))
    return image.quantize(method=Image.Quantize.FASTOCTREE)  # A GIF's own way is slow.
