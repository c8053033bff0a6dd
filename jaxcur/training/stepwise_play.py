"""Plays a saved policy, or given actions, one step at a time, and judges the episode."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcur.envs import mujoco_setup
from jaxcur.envs.built_in import BuiltInDomain, uses_mujoco
from jaxcur.envs.capabilities import PythonEnvironment, success_of
from jaxcur.envs.domain_keys import own_value
from jaxcur.envs.gymnasium.spaces import action_mask
from jaxcur.envs.stepping import PICTURE_MEMBER, SteppedDomain, drawing_of
from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.variants import read_axes
from jaxcur.headless import quiet_media
from jaxcur.learners.actors import Actor
from jaxcur.learners.policy_fit import setting_in
from jaxcur.teachers.scores import Episode, own_scores, score_function, success_in


class PlayedStep(NamedTuple):
    """What an environment gave. A reset counts as a step with no reward, and a success of NaN."""

    reward: float
    success: float
    terminated: bool
    observation: Any


@contextlib.contextmanager
def environment(task: Task, *, drawn: bool, small: bool = False) -> Iterator[Any]:
    """Opens the task as an environment with Gymnasium's `reset` and `step`, and closes it after.

    A task that is written in Python gives its original environment.

    Args:
      task: The task to open.
      drawn: Whether the environment must be able to `render`.
      small: Whether it may render in fewer pixels.
    """
    domain = task.domain
    if drawn and uses_mujoco(domain) and not mujoco_setup.choose_backend():
        raise InputError(mujoco_setup.ADVICE)
    if isinstance(domain, PythonEnvironment):
        env = domain.make_drawn_env(small=small) if drawn else domain.make_env(evaluation=True)
    elif drawn and not drawing_of(domain):
        env = None
    else:
        env = SteppedDomain(task, seeds_are_keys=True)
    if env is None:
        is_users = not isinstance(task.domain, BuiltInDomain)
        advice = f"; give its domain a method {PICTURE_MEMBER}(state)" if is_users else ""
        raise InputError(f"{task.name} cannot draw itself{advice}")
    with quiet_media(), contextlib.closing(env):
        yield env


def steps(task: Task, env: Any, policy: Actor, seed: int) -> Iterator[PlayedStep]:
    """Yields the reset and each step of an episode that a policy plays."""
    setting = setting_in(task, policy)
    header = policy.header
    has_masks = header.get("masked") or header.get("sb3", {}).get("algorithm") == "MaskablePPO"

    def choose(_: int, observation: Any) -> Any:
        masks = action_mask(env, observation) if has_masks else None
        return policy.actions_in(setting, [observation], masks)[0]

    policy.reset()
    return _episode(task, env, seed, choose, task.max_steps)


def replayed(task: Task, env: Any, seed: int, actions: Sequence[Any]) -> Iterator[PlayedStep]:
    """Like `steps`, for given actions of the original environment."""
    length = min(len(actions), task.max_steps)
    return _episode(task, env, seed, lambda time, _: actions[time], length)


def _episode(
    task: Task, env: Any, seed: int, choose: Callable[[int, Any], Any], most_steps: int
) -> Iterator[PlayedStep]:
    """Yields the reset and each step. `choose` maps the time and the observation to an action."""
    observation, _ = env.reset(seed=seed)
    yield PlayedStep(0, np.nan, False, observation)
    for time in range(most_steps):
        observation, reward, terminated, truncated, info = env.step(choose(time, observation))
        success = success_of(task.domain, reward, success_in(info))
        yield PlayedStep(float(reward), success, bool(terminated), observation)
        if terminated or truncated:
            return


def summary(played: Iterable[PlayedStep]) -> Episode:
    """Sums up an episode from its reset and its steps."""
    rewards, successes, terminated = np.array([step[:3] for step in played], float).T
    success = float(np.fmax.reduce(successes))
    return Episode(rewards.sum(), len(rewards) - 1, success, float(terminated[-1]))


def frame(env: Any) -> np.ndarray:
    """Returns a picture [height, width, channels] of the environment as it is now."""
    try:
        return np.asarray(env.render(), np.uint8)
    except InputError:
        raise
    except Exception as error:  # Drawing often needs a package or a display that training does not.
        advice = f"; {mujoco_setup.ADVICE}" if "mujoco" in sys.modules else ""
        raise InputError(f"the environment could not draw itself: {error!r}{advice}") from None


class EpisodeSuccess:
    """Judges an episode that was played or replayed, as the experiment's training would.

    A call returns the episode's success from 0 to 1, or NaN where nothing defines success. The
    setting `success` under `[metrics]` decides, and otherwise the environment does. An episode's
    `task` needs only the axes on which it differs from the final task.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._function = score_function(experiment.metrics.success)
        self._final_values = _final_values(experiment) if self._function else {}

    def __call__(self, episode: Episode) -> float:
        if self._function is None:
            return episode.success
        episode = episode._replace(task={**self._final_values, **(episode.task or {})})
        return float(own_scores(self._function, [episode])[0])


def _final_values(experiment: Experiment) -> Mapping[str, Any]:
    """Returns the final task's value on each axis of the experiment's family."""
    final = experiment.by_name[experiment.finals[0]]
    if not final.has_axes:
        return {"task": final.name}
    values = {}
    for axis in read_axes(final):
        # A choice need not list the task's own value, and then has NaN in its place.
        if isinstance(axis.own, float) and math.isnan(axis.own):
            values[axis.key] = own_value(final.domain, final.make, axis.key)
        else:
            values[axis.key] = axis.own
    return values
