"""Runs a saved agent: on its final task, on other settings, along an axis, or for a video."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcur import limits
from jaxcur.envs import mujoco_setup
from jaxcur.envs.domain_keys import own_value
from jaxcur.envs.observations import interface_of
from jaxcur.envs.return_bounds import return_bounds
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, NoSuchLevel, ResultWarning, unknown
from jaxcur.experiments.axis_tables import TaskAxis, read_axes
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import Source, from_origin, load_experiment
from jaxcur.experiments.variants import Variants
from jaxcur.files import read_bytes, write_csv
from jaxcur.learners.actors import Actor
from jaxcur.learners.policy import load_policy
from jaxcur.stats import Interval, mean_and_interval
from jaxcur.tasks.axes import RANGE_POINTS, Ladder
from jaxcur.text import number, plain, with_interval
from jaxcur.training.folder import AGENT, POLICY
from jaxcur.training.folder_trust import origin_to_play
from jaxcur.training.stepwise_play import environment, frame, steps
from jaxcur.training.video import check_video, stride_for, write_video
from jaxcur.validation import Count, Natural, checked
from jaxcur.xla.device import on_cpu

_FIRST_SEED = 2**21  # Neither training nor evaluation has met MiniGrid's levels from here on.
_STEPS_A_SECOND = 30  # Where the environment does not say.


class Outcome(NamedTuple):
    """Some episodes of one task."""

    task: str
    episodes: int
    mean_return: float
    interval: Interval  # At 95%.
    mean_length: float
    success_rate: float  # NaN where the environment does not say.


@dataclasses.dataclass(frozen=True, repr=False)
class Played:
    """It prints as a table."""

    outcomes: list[Outcome]

    def __repr__(self) -> str:
        rows = [
            [task, str(count), with_interval(mean, interval), number(length), number(successes)]
            for task, count, mean, interval, length, successes in self.outcomes
        ]
        width = 4 + any(not np.isnan(each.success_rate) for each in self.outcomes)
        header = ["Task", "Episodes", "Return", "Length", "Success"]
        return plain(header[:width], [row[:width] for row in rows])

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        header = [*Outcome._fields[:3], "low", "high", *Outcome._fields[4:]]
        write_csv(
            Path(path), header, [[*row[:3], *row.interval, *row[4:]] for row in self.outcomes]
        )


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
    """Plays a saved policy, on the same seeds in each task.

    Args:
      folder: One of `train`, or a policy's file.
      experiment: Its final task is played. By default the one that the folder was made from.
      overrides: As for `load_experiment`.
      axis: A key of the task, which is played at each of `values`. By default those are the ones
        under `easier`, and the task's own.
      video: A file for the first episode of each task, which ends in .mp4 or .gif.
      trust: Whether to run the code that the folder names, though this user has not trained it.
    """
    if video is not None:
        check_video(video)
        mujoco_setup.choose_backend()
    file = _policy_file(Path(folder))
    with warnings.catch_warnings(action="ignore", category=ResultWarning):  # They are on training.
        needs_axes = bool(axis) and not values
        given = _experiment(file, experiment, overrides or {}, needs_axes=needs_axes, trust=trust)
        final = given.by_name[given.finals[0]]
        tasks = _along(final, axis, values) if axis else {final.name: final}
    has_network = getattr(given.agent, "network", None) or given.learner
    network = given.base_learner.own_network if has_network else None
    seeds = np.random.default_rng(seed).integers(_FIRST_SEED, 2**31, episodes).tolist()

    def policy() -> Actor:
        return load_policy(file, seed=seed, network=network, deterministic=deterministic)

    for task in tasks.values():
        _check_fit(policy(), task)
    if video is not None:
        with environment(final, drawn=True) as env:
            rate = (
                getattr(env, "metadata", {}).get("render_fps")
                or final.traits.steps_a_second
                or _STEPS_A_SECOND
            )
        stride = stride_for(rate)
        frames = (x for task in tasks.values() for x in _frames(task, policy(), seeds[0], stride))
        with on_cpu():
            write_video(video, frames, rate / stride)
    with on_cpu():  # One episode is played at a time, and a simulator gets full precision there.
        return Played([_outcome(name, task, policy(), seeds) for name, task in tasks.items()])


def _policy_file(path: Path) -> Path:
    if (path / AGENT).exists():
        raise InputError(f"{path}: its agent is your own learner's, which jaxcur cannot run")
    return path / POLICY if path.is_dir() else path


def _experiment(
    file: Path, given: Source | None, overrides: Mapping[str, Any], *, needs_axes: bool, trust: bool
) -> Experiment:
    if isinstance(given, Experiment):
        if overrides:
            raise InputError("overrides: change the Experiment itself, or give its file")
        return given
    # The variants are not made unless they are played.
    overrides = {**overrides, **({} if needs_axes else {"task.easier": {}, "task.vary": {}})}
    if given is not None:
        return load_experiment(given, overrides=overrides)
    read_bytes(file)  # If that is missing too, it is the better message.
    if origin := origin_to_play(file, trust=trust):
        return from_origin(origin, overrides)
    raise InputError(
        f"{file}: nothing here says which task it is for, as when that was made in Python; give "
        "an experiment file or an id, with --experiment"
    )


def _along(final: Task, axis: str, values: Sequence[Any] | None) -> dict[str, Task]:
    """The other keys keep the task's own values."""
    axes = read_axes(final)
    if values:
        own = final.max_steps if axis == "max_steps" else own_value(final.domain, final.make, axis)
        chosen, labels = TaskAxis(axis, Ladder(values), own), list(map(str, values))
    elif axis not in (by_key := {each.key: each for each in axes}):
        hint = unknown("axis", axis, by_key) if axes else f"{final.name} has no axes"
        raise InputError(f"{hint}; or give its values, as in --axis={axis}=[1,2]")
    else:
        chosen = by_key[axis].on_points(RANGE_POINTS) if by_key[axis].is_whole else by_key[axis]
        limits.enforce(len(chosen.axis), limits.TASKS, f"values of {axis}", "give some of them")
        labels = chosen.axis.labels(np.arange(len(chosen.axis)))
    variants, tasks = Variants(final, axes), {}
    for name, value in zip(labels, chosen.axis.at(np.arange(len(labels))), strict=True):
        with contextlib.suppress(*[] if values else [NoSuchLevel]):
            tasks[f"{axis}={name}"] = variants.at(chosen, value)
    return tasks


def _check_fit(policy: Actor, task: Task) -> None:
    task.require_domain("play")
    saved, own = policy.header, interface_of(task)
    keys = "size", "action_shape"
    if any(saved.get(key) != own.get(key) for key in keys) or policy.outputs not in (
        None,
        sum(task.traits.action_choices) or len(task.domain.actions),
    ):
        raise InputError(f"the policy is for other observations or actions than {task.name}'s")


def _outcome(name: str, task: Task, policy: Actor, seeds: Sequence[int]) -> Outcome:
    with environment(task, drawn=False) as env:
        played = [np.array(list(steps(task, env, policy, seed))).T for seed in seeds]
    successes = np.array([np.fmax.reduce(each[1]) for each in played])
    return Outcome(
        name,
        len(seeds),
        *mean_and_interval(np.array([each[0].sum() for each in played]), return_bounds(task)),
        float(np.mean([each.shape[1] - 1 for each in played])),
        np.nan if np.isnan(successes).all() else float(np.nan_to_num(successes).mean()),
    )


def _frames(task: Task, policy: Actor, seed: int, stride: int) -> Iterator[np.ndarray]:
    with environment(task, drawn=True) as env:
        for time, _ in enumerate(steps(task, env, policy, seed)):
            if time % stride == 0:
                yield frame(env)
