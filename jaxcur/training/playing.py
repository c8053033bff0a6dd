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
from jaxcur.learners.actors import Actor, load_policy
from jaxcur.learners.interface import (
    own_network_of,
)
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
    """Some episodes of one task."""

    task: str
    episodes: int
    mean_return: float
    interval: Interval  # At 95%.
    mean_length: float
    success_rate: float  # NaN where neither the environment nor the experiment says.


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
      overrides: As for `load_experiment`. With one under `vary`, each episode draws its values from
        that table. One that only training would notice is refused.
      axis: A key of the task, which is played at each of `values`. By default those are the ones
        under `easier`, and the task's own.
      video: A file for the first episode of each task, which ends in .mp4 or .gif.
      trust: Whether to run the code that the folder names, though this user has not trained it.
    """
    if video is not None:
        check_video(video)
        mujoco_setup.choose_backend()
    file = _policy_file(Path(folder))
    plays_easier = bool(axis) and not values
    changes = PlayOverrides(overrides or {}, plays_easier=plays_easier)
    if isinstance(experiment, Experiment) and overrides:
        raise InputError("overrides: change the Experiment itself, or give its file")
    if axis and values and axis in (overrides or {}):
        raise InputError(f"{axis} is given both with --set and with --axis; give one of them")
    with warnings.catch_warnings(action="ignore", category=ResultWarning):  # They are on training.
        load = functools.partial(_experiment, file, experiment, changes.played, trust=trust)
        needs_axes = plays_easier or changes.change("easier") or changes.change("vary")
        given = load(needs_axes=needs_axes)
        if not needs_axes and given.metrics.success not in (None, "terminated"):
            given = load(needs_axes=True)  # The user's function may read the task's values.
        changes.refuse_idle(given)
        final = given.by_name[given.finals[0]]
        draws = np.random.default_rng([seed, 1]) if changes.change("vary") else None
        rows = played_tasks(final, episodes, axis=axis, values=values, draws=draws)
    deterministic = changes.deterministic(deterministic, given)
    has_network = getattr(given.agent, "network", None) or given.learner
    network = own_network_of(given.base_learner) if has_network else None
    seeds = np.random.default_rng(seed).integers(_FIRST_SEED, 2**31, episodes).tolist()

    def policy() -> Actor:
        return load_policy(file, seed=seed, network=network, deterministic=deterministic)

    firsts = [row[0].task for row in rows.values()]
    _check_fit(policy(), final, firsts)
    if video is not None:
        with environment(final, drawn=True) as env:
            rate = (
                getattr(env, "metadata", {}).get("render_fps")
                or (isinstance(final.domain, Drawn) and final.domain.steps_a_second)
                or _STEPS_A_SECOND
            )
        stride = stride_for(rate)
        frames = (x for task in firsts for x in _frames(task, policy(), seeds[0], stride))
        with on_cpu():
            write_video(video, frames, rate / stride)
    success_of = EpisodeSuccess(given)
    with on_cpu():  # One episode is played at a time, and a simulator gets full precision there.
        played = {name: list(_episodes(row, policy(), seeds)) for name, row in rows.items()}
    return Played([_outcome(name, rows[name], own, success_of) for name, own in played.items()])


def _policy_file(path: Path) -> Path:
    if (path / AGENT).exists():
        raise InputError(f"{path}: its agent is your own learner's, which jaxcur cannot run")
    return path / POLICY if path.is_dir() else path


def _experiment(
    file: Path, given: Source | None, overrides: Mapping[str, Any], *, needs_axes: bool, trust: bool
) -> Experiment:
    if isinstance(given, Experiment):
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


def _check_fit(policy: Actor, final: Task, tasks: Sequence[Task]) -> None:
    for task in tasks:
        task.require_domain("play")
        setting_in(task, policy)
    check_bounds(policy.bounds, final)


def _episodes(row: Sequence[PlayedTask], policy: Actor, seeds: Sequence[int]) -> Iterator[Episode]:
    pairs = zip(row, seeds, strict=True)
    for _, group in itertools.groupby(pairs, key=lambda pair: id(pair[0].task)):
        alike = list(group)
        with environment(alike[0][0].task, drawn=False) as env:
            for (task, values), seed in alike:
                yield summary(steps(task, env, policy, seed))._replace(task=values)


def _outcome(
    name: str, row: Sequence[PlayedTask], played: Sequence[Episode], success_of: EpisodeSuccess
) -> Outcome:
    tasks = {id(each.task): each.task for each in row}
    lows, highs = zip(*map(return_bounds, tasks.values()), strict=True)
    bounds = min(lows), max(highs)
    successes = np.array(list(map(success_of, played)))
    return Outcome(
        name,
        len(played),
        *mean_and_interval(np.array([each.total_reward for each in played]), bounds),
        float(np.mean([each.length for each in played])),
        np.nan if np.isnan(successes).all() else float(np.nan_to_num(successes).mean()),
    )


def _frames(task: Task, policy: Actor, seed: int, stride: int) -> Iterator[np.ndarray]:
    with environment(task, drawn=True) as env:
        for time, _ in enumerate(steps(task, env, policy, seed)):
            if time % stride == 0:
                yield frame(env)
