"""Reads demonstrations: a Minari data set, or a file of seeds and actions."""

import contextlib
import heapq
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from jaxcur.envs.capabilities import PythonEnvironment, level_seeds
from jaxcur.envs.gymnasium.spaces import action_mask
from jaxcur.envs.observations import (
    domain_actions,
    flat_observation,
    original_action,
    stepped_interface,
)
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, located, warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.exploration.solutions import MOST_SOLUTIONS, Demo, Demos
from jaxcur.teachers.names import DEFAULT_METHOD, EXPLORE
from jaxcur.teachers.scores import Episode
from jaxcur.training.demo_files import located_episodes
from jaxcur.training.episode_success import EpisodeSuccess
from jaxcur.training.minari_demos import minari_episodes
from jaxcur.training.settings import CannotExplore, explorer_for, last_start
from jaxcur.training.stepwise_play import environment, replayed, summary
from jaxcur.validation import Natural, Schema, validated

_Scored = tuple[Episode, Demo]


class _Episode(Schema):
    seed: Annotated[Natural, Field(lt=2**32)]
    actions: Annotated[list[Any], Field(min_length=1)]


def read_demos(
    source: str | os.PathLike[str], experiment: Experiment, teachers: Collection[str]
) -> Demos:
    """Keeps the best, and none that fails where the task says so."""
    task, path = experiment.family.final, Path(source)
    with located(f"demos: {os.fspath(source)}"):
        if not {DEFAULT_METHOD, EXPLORE} & set(teachers):
            raise InputError("only the teachers auto and explore imitate; add one of them")
        if isinstance(explorer := explorer_for(experiment), CannotExplore):
            raise InputError(f"the teacher {explorer.reason}")
        is_file = path.is_file() or path.suffix.lower() in (".json", ".jsonl")
        episodes = _of_file(path, task) if is_file else minari_episodes(source, task)
        success_of = EpisodeSuccess(experiment)
        count = steps = failed = 0
        best: list[tuple[float, int, Demo]] = []
        for count, (episode, demo) in enumerate(episodes, 1):
            success, total = success_of(episode), episode.total_reward
            steps += episode.length if is_file else 0
            if success == 0:
                failed += 1
                continue
            push = heapq.heappush if len(best) < MOST_SOLUTIONS else heapq.heappushpop
            push(best, (total, count, demo._replace(total=np.inf if success >= 1 else total)))
        if not count:
            raise InputError("it has no episodes")
        if not best:
            why = "; were they played in this task, from these seeds?" * is_file
            raise InputError(f"none of its {count} episodes reaches the goal{why}")
        if steps > last_start(experiment):
            raise InputError(f"to replay them takes {steps:,} steps, which is the whole budget")
    if failed:
        warn(f"{failed} of {count} demonstrations do not reach the goal, and are left out")
    return Demos([demo for *_, demo in sorted(best)], steps)


def _of_file(path: Path, task: Task) -> Iterator[_Scored]:
    episodes = located_episodes(path)
    with environment(task, drawn=False) as env:
        for place, episode in episodes:
            with located(place):
                yield _replayed(task, env, validated(_Episode, episode))


def _replayed(task: Task, env: Any, episode: _Episode) -> _Scored:
    if episode.seed in level_seeds(task.domain, evaluation=True):
        raise InputError(f"its seed {episode.seed} is that of a level held out for evaluation")
    actions = domain_actions(task, episode.actions)
    *precise, fitting = _readings(task, env, episode.actions, actions)
    for given in precise:
        # An environment may insist on the type of its Box, and then it was not played with these.
        with contextlib.suppress(Exception):
            return _played(task, env, episode.seed, given, actions)
    return _played(task, env, episode.seed, fitting, actions)


def _readings(task: Task, env: Any, recorded: Any, actions: np.ndarray) -> list[Sequence[Any]]:
    """Returns the environment's actions that the `recorded` ones may be, the likeliest first.

    The last are of the type of its space. A controller often gives a float32 Box actions in
    float64, and a rounded action can lead to another episode, so any such come before them.
    """
    space: Any = getattr(env, "action_space", None)
    if not (task.spec.action_bounds and space and space.dtype.kind == "f"):
        interface = stepped_interface(task)
        return [[original_action(action, interface) for action in actions]]
    exact = np.reshape(np.array(recorded, float), (len(recorded), *space.shape))
    exact = np.clip(exact, space.low, space.high)
    rounded = exact.astype(space.dtype)
    # A float32 may have been written with all of its digits, or with the fewest that identify it.
    is_of_its_type = ((rounded == exact) | (rounded.astype(str).astype(float) == exact)).all()
    readings = [rounded] if is_of_its_type else [exact, rounded]
    return [list(map(np.array, reading)) for reading in readings]


def _played(task: Task, env: Any, seed: int, given: Sequence[Any], actions: np.ndarray) -> _Scored:
    """Replays the environment's actions `given`, which stand for the domain's `actions`."""
    interface, played, seen, masks = stepped_interface(task), [], [], list[Any]()
    is_python = isinstance(task.domain, PythonEnvironment)
    for step in replayed(task, env, seed, given):
        played.append(step)
        own = step.observation
        seen.append(flat_observation(own, interface) if is_python else own)
        masks.append(action_mask(env, own) if task.spec.has_masks else [])
    demo = Demo(np.array(seen[:-1]), np.array(masks[:-1]), actions[: len(seen) - 1], 0)
    return summary(played), demo
