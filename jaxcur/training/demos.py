"""Reads demonstrations: a Minari data set, or a file of seeds and actions."""

import heapq
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from jaxcur.envs.gymnasium.spaces import action_mask
from jaxcur.envs.observations import flat_observations, interface_of, original_action, split_batch
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, import_extra, located, warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.exploration.solutions import MOST_SOLUTIONS, Demo, Demos
from jaxcur.teachers.names import DEFAULT_METHOD, EXPLORE
from jaxcur.teachers.scores import SUCCESS_KEYS
from jaxcur.training.demo_files import located_episodes
from jaxcur.training.settings import last_start, obstacle_to_exploring
from jaxcur.training.stepwise_play import environment, replayed
from jaxcur.validation import Natural, Schema, validated

_Scored = tuple[float, float, Demo]  # With its success or NaN, and its return.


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
        if obstacle := obstacle_to_exploring(experiment):
            raise InputError(f"the teacher {obstacle}")
        is_file = path.is_file() or path.suffix.lower() in (".json", ".jsonl")
        episodes, count, steps = _of_file(path, task) if is_file else _of_minari(source, task), 0, 0
        failed, best = 0, list[tuple[float, int, Demo]]()
        for count, (success, total, demo) in enumerate(episodes, 1):
            steps, failed = steps + is_file * len(demo.actions), failed + (success == 0)
            if success != 0:
                push = heapq.heappush if len(best) < MOST_SOLUTIONS else heapq.heappushpop
                push(best, (total, count, demo._replace(total=np.inf if success > 0 else total)))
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
    if task.traits.level_seeds and episode.seed in task.traits.level_seeds[1]:
        raise InputError(f"its seed {episode.seed} is that of a level held out for evaluation")
    actions, interface = _own_actions(task, episode.actions), interface_of(task)
    given = [original_action(x, interface) for x in actions] if task.traits.make_env else actions
    outcomes, seen, masks = [], [], list[Any]()
    for *outcome, observation in replayed(task, env, episode.seed, given):
        outcomes.append(outcome)
        is_original = task.traits.make_env
        seen.append(
            flat_observations([observation], [interface])[0] if is_original else observation
        )
        masks.append(action_mask(env, observation) if task.traits.has_masks else [])
    rewards, successes = np.array(outcomes).T
    demo = Demo(np.array(seen[:-1]), np.array(masks[:-1]), actions[: len(seen) - 1], 0)
    return np.fmax.reduce(successes), rewards.sum(), demo


def _own_actions(task: Task, given: Any) -> np.ndarray:
    """Takes those of the original environment."""
    traits, count = task.traits, len(task.domain.actions)
    shape = (len(given), count) if traits.action_bounds or traits.action_choices else len(given)
    try:
        actions = np.asarray(given, float).reshape(shape)
    except (TypeError, ValueError):
        each = "a number" if isinstance(shape, int) else f"{count} numbers"
        raise InputError(f"each action should be {each}") from None
    if traits.action_bounds:
        if not np.isfinite(actions).all():
            raise InputError("an action is NaN or infinite")
        return np.clip(actions, *traits.action_bounds).astype(np.float32)
    actions = actions - np.ravel(traits.interface.get("first_action", 0))
    wrong = (
        (actions != np.rint(actions))
        | (actions < 0)
        | (actions >= (traits.action_choices or count))
    )
    if wrong.any():
        step = np.argwhere(wrong)[0, 0]
        raise InputError(f"the task has no action {given[step]}, which is in step {step + 1}")
    return actions.astype(np.int32)


def _of_minari(source: str | os.PathLike[str], task: Task) -> Iterator[_Scored]:
    """Its observations are used as they are, so it needs no seeds, and costs no steps."""
    minari, interface = import_extra("minari", "minari"), interface_of(task)
    try:
        folder = Path(source, "data") if Path(source, "data").is_dir() else Path(source)
        dataset = (
            minari.MinariDataset(folder) if folder.is_dir() else minari.load_dataset(str(source))
        )
    except Exception as error:  # It has errors of many kinds for what it cannot open.
        raise InputError(
            f"no such file, and Minari cannot open it ({error}); for a published data set, first "
            f"run: minari download {source}"
        ) from None
    columns = interface.get("mask_columns", (0, 0))
    if task.traits.has_masks and "mask_columns" not in interface:
        raise InputError("it lacks the task's action masks; give seeds and actions instead")
    held_out = task.traits.level_seeds[1] if task.traits.level_seeds else ()
    about = dataset.storage.get_episode_metadata(dataset.episode_indices)
    for episode, own in zip(dataset.iterate_episodes(), about, strict=True):
        if own.get("seed") in held_out:
            raise InputError(f"its seed {own['seed']} is that of a level held out for evaluation")
        seen = (split_batch(_numbers(episode.observations), interface) or [])[: len(episode)]
        if len(seen) != len(episode):
            raise InputError("its observations are not those of the task")
        variables, total = flat_observations(seen, [interface] * len(seen)), episode.rewards.sum()
        flags = [np.max(episode.infos[key]) for key in SUCCESS_KEYS if key in (episode.infos or ())]
        success = total > 0 if task.traits.minigrid_cells else max(flags, default=np.nan)
        actions = _own_actions(task, episode.actions)
        yield float(success), total, Demo(variables, variables[:, slice(*columns)], actions, 0)


def _numbers(observations: Any) -> Any:
    """Leaves out text, such as a mission."""
    if not isinstance(observations, dict):
        return observations
    return {key: _numbers(x) for key, x in observations.items() if not isinstance(x, list)}
