"""Runs a saved agent: on its final task, on other settings, along an axis, or for a video."""

import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcur.envs import mujoco_setup
from jaxcur.envs.capabilities import Drawn
from jaxcur.envs.return_bounds import return_bounds
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, ResultWarning
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import Source, from_origin, load_experiment
from jaxcur.files import read_bytes, write_csv
from jaxcur.learners.actors import Actor
from jaxcur.learners.interface import (
    own_network_of,
)
from jaxcur.learners.loading import load_policy
from jaxcur.learners.policy_fit import check_bounds, setting_in
from jaxcur.stats import Interval, mean_and_interval
from jaxcur.teachers.scores import Episode
from jaxcur.text import number, plain, with_interval
from jaxcur.training.folder import AGENT, POLICY, origin_to_play
from jaxcur.training.played_tasks import PlayedTask, PlayOverrides, played_tasks
from jaxcur.training.stepwise_play import EpisodeSuccess, environment, frame, steps, summary
from jaxcur.training.video import check_video, stride_for, write_video
from jaxcur.validation import Count, Natural, checked
from jaxcur.xla.device import on_cpu

_FIRST_SEED = 2**21  # Neither training nor evaluation has met MiniGrid's levels from here on.
_STEPS_A_SECOND = 30  # Where the environment does not say.


class Outcome(NamedTuple):
    """How a policy did in one task.

    Attributes:
      task: The task's name, or its value on the axis, such as "size=5".
      episodes: How many episodes were played.
      mean_return: The mean of their returns.
      interval: The 95% interval of that mean.
      mean_length: The mean of their steps.
      success_rate: Their mean success, from 0 to 1. It is NaN where neither the environment nor the
        experiment defines success.
    """

    task: str
    episodes: int
    mean_return: float
    interval: Interval
    mean_length: float
    success_rate: float


@dataclasses.dataclass(frozen=True, repr=False)
class Played:
    """The result of `play`. It prints as a table.

    Attributes:
      outcomes: An `Outcome` for each value of the axis or, without an axis, for the final task.
    """

    outcomes: list[Outcome]

    def __repr__(self) -> str:
        rows = [
            [task, str(count), with_interval(mean, interval), number(length), number(successes)]
            for task, count, mean, interval, length, successes in self.outcomes
        ]
        header = ["Task", "Episodes", "Return", "Length", "Success"]
        if all(np.isnan(outcome.success_rate) for outcome in self.outcomes):
            return plain(header[:-1], [row[:-1] for row in rows])
        return plain(header, rows)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Writes a row for each task. The columns `low` and `high` are the return's interval.

        Args:
          path: The CSV file to write.

        Raises:
          InputError: If the file cannot be written.
        """
        header = ["task", "episodes", "mean_return", "low", "high", "mean_length", "success_rate"]
        rows = [
            [task, count, mean, low, high, length, success_rate]
            for task, count, mean, (low, high), length, success_rate in self.outcomes
        ]
        write_csv(Path(path), header, rows)


@checked
def play(
    folder: str | os.PathLike[str],
    experiment: Source | None = None,
    *,
    episodes: Count = 20,
    overrides: Mapping[str, Any] | None = None,
    axis: str | None = None,
    values: Sequence[Any] | None = None,
    video: str | os.PathLike[str] | None = None,
    seed: Natural = 0,
    deterministic: bool | None = None,
    trust: bool = False,
) -> Played:
    """Plays a saved policy in its final task, or in variants of that, with the same seeds in each.

    Args:
      folder: A folder that `train` wrote, or the file of a saved policy.
      experiment: The experiment whose final task is played, in any form that `train` takes. By
        default, it is the experiment that the folder was made from.
      episodes: How many episodes to play in each task.
      overrides: Changes to the experiment, as for `load_experiment`. With a change under `vary`,
        each episode draws its values from that table.
      axis: A key of the task. The task is then played once for each of `values` of that key.
      values: The values of `axis`. By default, those under `easier`, and the task's own value.
      video: A file that ends in .mp4 or .gif, for the first episode of each task.
      seed: The seed of the episodes, and of the policy's actions.
      deterministic: Whether to take the most likely action. By default, the policy acts as it did
        in evaluation.
      trust: Whether to run the code that the folder names, though this user has not trained it.

    Returns:
      A `Played`, which prints as a table. Its `outcomes` have each task's mean return with a 95%
      interval, the mean length, and the rate of success.

    Raises:
      InputError: If the policy cannot be read or does not fit the task, if the folder does not say
        which task it is for or names untrusted code, if an override has no effect on a saved
        policy, if the axis is unknown, or if the video cannot be drawn or written.
    """
    if video is not None:
        check_video(video)
        mujoco_setup.choose_backend()
    file = _policy_file(Path(folder))
    plays_easier = bool(axis) and not values
    changes = PlayOverrides(overrides or {}, plays_easier=plays_easier)
    if isinstance(experiment, Experiment) and overrides:
        raise InputError(
            "overrides: they apply to a file or an id, and not to an Experiment object; change "
            "the Experiment itself, or give its file"
        )
    if axis and values and axis in (overrides or {}):
        raise InputError(f"{axis} is given both with --set and with --axis; give one of them")
    # The warnings on loading an experiment concern training, and not playing.
    with warnings.catch_warnings(action="ignore", category=ResultWarning):
        load = functools.partial(_experiment, file, experiment, changes.played, trust=trust)
        needs_axes = plays_easier or changes.change("easier") or changes.change("vary")
        loaded = load(needs_axes=needs_axes)
        if not needs_axes and loaded.metrics.success not in (None, "terminated"):
            loaded = load(needs_axes=True)  # The user's function may read the task's values.
        changes.refuse_idle(loaded)
        final = loaded.by_name[loaded.finals[0]]
        draws = np.random.default_rng([seed, 1]) if changes.change("vary") else None
        rows = played_tasks(final, episodes, axis=axis, values=values, draws=draws)
    deterministic = changes.deterministic(deterministic, loaded)
    has_network = getattr(loaded.agent, "network", None) or loaded.learner
    network = own_network_of(loaded.base_learner) if has_network else None
    seeds = np.random.default_rng(seed).integers(_FIRST_SEED, 2**31, episodes).tolist()

    def policy() -> Actor:
        return load_policy(file, seed=seed, network=network, deterministic=deterministic)

    firsts = [row[0].task for row in rows.values()]
    _check_fit(policy(), final, firsts)
    if video is not None:
        rate = _steps_a_second(final)
        stride = stride_for(rate)
        frames = itertools.chain.from_iterable(
            _frames(task, policy(), seeds[0], stride) for task in firsts
        )
        with on_cpu():
            write_video(video, frames, rate / stride)
    success_of = EpisodeSuccess(loaded)
    with on_cpu():  # One episode is played at a time, and a simulator gets full precision there.
        played = {name: list(_episodes(row, policy(), seeds)) for name, row in rows.items()}
    return Played(
        [_outcome(name, rows[name], results, success_of) for name, results in played.items()]
    )


def _policy_file(path: Path) -> Path:
    """Returns the path of the policy, from that path or from its folder."""
    if (path / AGENT).exists():
        raise InputError(f"{path}: its agent is your own learner's, which jaxcur cannot run")
    return path / POLICY if path.is_dir() else path


def _experiment(
    file: Path,
    source: Source | None,
    overrides: Mapping[str, Any],
    *,
    needs_axes: bool,
    trust: bool,
) -> Experiment:
    """Loads the experiment from `source` or, if that is None, from the policy's folder."""
    if isinstance(source, Experiment):
        return source
    # The variants are not made unless they are played.
    overrides = {**overrides, **({} if needs_axes else {"task.easier": {}, "task.vary": {}})}
    if source is not None:
        return load_experiment(source, overrides=overrides)
    read_bytes(file)  # If that is missing too, it is the better message.
    if origin := origin_to_play(file, trust=trust):
        return from_origin(origin, overrides)
    raise InputError(
        f"{file}: nothing here says which task it is for, which happens if the experiment was made "
        "in Python; give an experiment file or an id, with --experiment"
    )


def _check_fit(policy: Actor, final: Task, tasks: Sequence[Task]) -> None:
    """Raises `InputError` unless the policy can act in all these tasks."""
    for task in tasks:
        task.require_domain("play")
        setting_in(task, policy)
    check_bounds(policy.bounds, final)


def _episodes(row: Sequence[PlayedTask], policy: Actor, seeds: Sequence[int]) -> Iterator[Episode]:
    """Plays each task of a row with its seed. Episodes of the same task share an environment."""
    pairs = zip(row, seeds, strict=True)
    for _, group in itertools.groupby(pairs, key=lambda pair: id(pair[0].task)):
        alike = list(group)
        with environment(alike[0][0].task, drawn=False) as env:
            for (task, values), seed in alike:
                yield summary(steps(task, env, policy, seed))._replace(task=values)


def _outcome(
    name: str, row: Sequence[PlayedTask], played: Sequence[Episode], success_of: EpisodeSuccess
) -> Outcome:
    """Sums up the episodes of one row of the table."""
    tasks = {id(task): task for task, _ in row}
    lows, highs = zip(*map(return_bounds, tasks.values()), strict=True)
    returns = np.array([episode.total_reward for episode in played])
    mean_return, interval = mean_and_interval(returns, (min(lows), max(highs)))
    successes = np.array(list(map(success_of, played)))
    success_rate = np.nan if np.isnan(successes).all() else float(np.nan_to_num(successes).mean())
    return Outcome(
        task=name,
        episodes=len(played),
        mean_return=mean_return,
        interval=interval,
        mean_length=float(np.mean([episode.length for episode in played])),
        success_rate=success_rate,
    )


def _steps_a_second(task: Task) -> float:
    """Returns how many of the task's steps make one second of a video."""
    with environment(task, drawn=True) as env:
        if rate := getattr(env, "metadata", {}).get("render_fps"):
            return rate
    if isinstance(task.domain, Drawn) and task.domain.steps_a_second:
        return task.domain.steps_a_second
    return _STEPS_A_SECOND


def _frames(task: Task, policy: Actor, seed: int, stride: int) -> Iterator[np.ndarray]:
    """Yields a picture of every `stride`-th step of one episode."""
    with environment(task, drawn=True) as env:
        for time, _ in enumerate(steps(task, env, policy, seed)):
            if time % stride == 0:
                yield frame(env)
