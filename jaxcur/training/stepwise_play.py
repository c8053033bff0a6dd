"""Episodes of a saved policy, or of given actions, one step at a time."""

import contextlib
import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from jaxcur.envs import mujoco_setup
from jaxcur.envs.pictures import PICTURE_MEMBER
from jaxcur.envs.stepping import SteppedDomain
from jaxcur.envs.task import Task
from jaxcur.envs.traits import BuiltInDomain
from jaxcur.errors import InputError
from jaxcur.headless import quiet_media
from jaxcur.learners.actors import Actor
from jaxcur.teachers.scores import success_in


@contextlib.contextmanager
def environment(task: Task, *, drawn: bool) -> Iterator[Any]:
    """Gives the original environment where that is in Python. If `drawn`, it can `render`."""
    traits = task.traits
    if drawn and traits.uses_mujoco and not mujoco_setup.choose_backend():
        raise InputError(mujoco_setup.ADVICE)
    if not traits.make_env:
        env = SteppedDomain(task, seeds_are_keys=True) if traits.draw or not drawn else None
    else:
        env = traits.make_drawn_env() if drawn and traits.make_drawn_env else traits.make_env(True)
    if env is None:
        is_users = not isinstance(task.domain, BuiltInDomain)
        advice = f"; give its domain a method {PICTURE_MEMBER}(state)" if is_users else ""
        raise InputError(f"{task.name} cannot draw itself{advice}")
    with quiet_media(), contextlib.closing(env):
        yield env


def steps(task: Task, env: Any, policy: Actor, seed: int) -> Iterator[tuple[float, float]]:
    """Yields each step's reward, and its success or NaN. The reset counts as one without either."""
    seen, _ = env.reset(seed=seed)
    policy.reset()
    yield 0, np.nan
    has_masks = (
        policy.header.get("masked")
        or policy.header.get("sb3", {}).get("algorithm") == "MaskablePPO"
    )
    asks = has_masks and "mask_columns" not in policy.header
    for _ in range(task.max_steps):
        masks = env.get_wrapper_attr("action_masks")() if asks else None
        action = policy(seen, masks) if task.traits.make_env else policy.act(seen[None], masks)[0]
        seen, reward, terminated, truncated, info = env.step(action)
        yield float(reward), _success(task, reward, info)
        if terminated or truncated:
            return


def replayed(
    task: Task, env: Any, seed: int, actions: Iterable[Any]
) -> Iterator[tuple[float, float, Any]]:
    """Like `steps`, for given actions of the original environment, and with each observation."""
    yield 0, np.nan, env.reset(seed=seed)[0]
    for action in itertools.islice(actions, task.max_steps):
        seen, reward, terminated, truncated, info = env.step(action)
        yield float(reward), _success(task, reward, info), seen
        if terminated or truncated:
            return


def _success(task: Task, reward: float, info: Any) -> float:
    return float(reward != 0) if task.traits.minigrid_cells else success_in(info)


def frame(env: Any) -> np.ndarray:
    try:
        return np.asarray(env.render(), np.uint8)
    except InputError:
        raise
    except Exception as error:  # Drawing often needs a package or a display that training does not.
        advice = f"; {mujoco_setup.ADVICE}" if "mujoco" in sys.modules else ""
        raise InputError(f"the environment could not draw itself: {error!r}{advice}") from None
