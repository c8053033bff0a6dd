"""A few episodes of a policy, as a GIF."""

import base64
from typing import Any

from PIL import Image

from jaxcur.envs.task import Task
from jaxcur.learners.actors import Actor
from jaxcur.text import listed, number
from jaxcur.training.episodes import environment, frame, steps
from jaxcur.training.video import gif, small

_EPISODES, _FRAMES_OF_EACH, _MILLISECONDS = 3, 60, 120


def animation(task: Task, policy: Actor) -> dict[str, str]:
    """Returns what the template needs. It is empty where the environment cannot draw itself."""
    if not task.traits.make_drawn_env:
        return {}
    seeds = task.traits.level_seeds[1] if task.traits.level_seeds else range(_EPISODES)
    if task.traits.uses_mujoco:  # Without a GPU, its frames are slow.
        return {"no_animation": "For a video of this agent, use jaxcur play."}
    try:
        with environment(task, drawn=True) as env:
            episodes = [_episode(task, env, policy, seed) for seed in seeds[:_EPISODES]]
    except Exception as error:  # The environment is the user's code.
        return {"no_animation": f"There is no animation: {error}"}
    images = gif((each for frames, _ in episodes for each in frames), _MILLISECONDS)
    returns = listed([number(total) for _, total in episodes])
    return {
        "animation": f"data:image/gif;base64,{base64.b64encode(images).decode()}",
        "animation_caption": (
            f"The first {_EPISODES} of its episodes in the final task, with returns of {returns}. "
            "Long ones are sped up."
        ),
    }


def _episode(task: Task, env: Any, policy: Actor, seed: int) -> tuple[list[Image.Image], float]:
    frames, stride, total = list[Image.Image](), 1, 0.0
    for time, (reward, _) in enumerate(steps(task, env, policy, seed)):
        total += reward
        if time % stride == 0:
            frames.append(small(frame(env)))
        if len(frames) > _FRAMES_OF_EACH:
            frames, stride = frames[::2], 2 * stride
    return [*frames, *[small(frame(env))] * 4], total
