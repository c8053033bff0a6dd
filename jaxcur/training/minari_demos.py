"""Reads a Minari data set as demonstrations, if it was recorded in the task's environment."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxcur.envs.built_in import BuiltInDomain
from jaxcur.envs.capabilities import PythonEnvironment, level_seeds, success_of
from jaxcur.envs.gymnasium.spaces import Spaces, read_spaces
from jaxcur.envs.observations import domain_actions, flat_observations, interface_of, split_batch
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, import_extra
from jaxcur.exploration.solutions import Demo
from jaxcur.teachers.scores import SUCCESS_KEYS, Episode
from jaxcur.training.stepwise_play import environment

_REMEDY = "use a data set of this environment, or give seeds and actions, which are replayed"


def minari_episodes(source: str | os.PathLike[str], task: Task) -> Iterator[tuple[Episode, Demo]]:
    """Yields each episode of a data set. None is replayed, so this needs no seeds or steps."""
    dataset, interface = _opened(source), interface_of(task)
    _check_environment(dataset.env_spec, task)
    _check_spaces(dataset, task)
    columns = interface.get("mask_columns", (0, 0))
    if task.spec.has_masks and "mask_columns" not in interface:
        raise InputError("it lacks the task's action masks; give seeds and actions instead")
    held_out = level_seeds(task.domain, evaluation=True)
    about = dataset.storage.get_episode_metadata(dataset.episode_indices)
    for episode, own in zip(dataset.iterate_episodes(), about, strict=True):
        if own.get("seed") in held_out:
            raise InputError(f"its seed {own['seed']} is that of a level held out for evaluation")
        seen = split_batch(_numbers(episode.observations), interface)
        if seen is None or len(seen) < len(episode):
            raise InputError("its observations are not those of the task")
        variables = flat_observations(seen, [interface] * len(seen))[: len(episode)]
        total = episode.rewards.sum()
        flags = [np.max(episode.infos[key]) for key in SUCCESS_KEYS if key in (episode.infos or ())]
        success = success_of(task.domain, total, max(flags, default=np.nan))
        actions = domain_actions(task, episode.actions)
        yield (
            Episode(total, len(episode), float(success), float(episode.terminations[-1])),
            Demo(variables, variables[:, slice(*columns)], actions, 0),
        )


def _opened(source: str | os.PathLike[str]) -> Any:
    minari = import_extra("minari", "minari")
    try:
        folder = Path(source, "data") if Path(source, "data").is_dir() else Path(source)
        return minari.MinariDataset(folder) if folder.is_dir() else minari.load_dataset(str(source))
    except Exception as error:  # It has errors of many kinds for what it cannot open.
        raise InputError(
            f"no such file, and Minari cannot open it ({error}); for a published data set, first "
            f"run: minari download {source}"
        ) from None


def _check_environment(recorded: Any, task: Task) -> None:
    """Takes the data set's `EnvSpec`, if it has one. No code that this names is imported."""
    if recorded is None:
        return
    own_id = getattr(task.domain, "env", None) if isinstance(task.domain, BuiltInDomain) else None
    if isinstance(own_id, str) and _plain_name(own_id) == _plain_name(recorded.id):
        return
    if isinstance(task.domain, PythonEnvironment):
        with environment(task, drawn=False) as env:
            is_other = _is_another(recorded, env.unwrapped)
    else:  # A domain of the user's own may be a port of any environment.
        is_other = isinstance(own_id, str)
    if is_other:
        raise InputError(f"it was recorded in {recorded.id}, which is not {task.name}; {_REMEDY}")


def _is_another(recorded: Any, env: Any) -> bool:
    if spec := env.spec:
        is_made_alike = (spec.entry_point, spec.kwargs) == (recorded.entry_point, recorded.kwargs)
        return not is_made_alike and _plain_name(spec.id) != _plain_name(recorded.id)
    # An environment that was not made from an id is known only by its class.
    maker = str(recorded.entry_point).rpartition(":")[2]
    return maker[:1].isupper() and maker not in (kind.__name__ for kind in type(env).__mro__)


def _plain_name(env_id: str) -> str:
    """Drops an id's module, namespace and version, and what suites spell in their own ways."""
    name = re.sub(r"^.*[:/]|-v\d+$", "", env_id)
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _check_spaces(dataset: Any, task: Task) -> None:
    """Refuses other spaces whose numbers would fit by chance, such as those of another map."""
    if not isinstance(task.domain, PythonEnvironment):
        return
    with environment(task, drawn=False) as env:
        own = read_spaces(env, None)
    recorded = read_spaces(dataset, None)
    reads_only_an_image = task.spec.interface.get("image")
    if not reads_only_an_image and not _observed(own) <= _observed(recorded):
        raise InputError(f"its observations are not those of the task; {_REMEDY}")
    if _kind_of_actions(own) != _kind_of_actions(recorded):
        raise InputError(f"its actions are not those of the task; {_REMEDY}")


def _observed(spaces: Spaces) -> set[tuple[str, int]]:
    return {(variable.name, variable.categories) for variable in spaces.variables}


def _kind_of_actions(spaces: Spaces) -> tuple[object, ...]:
    return len(spaces.actions), spaces.choices, spaces.action_bounds is None


def _numbers(observations: Any) -> Any:
    """Leaves out text, such as a mission."""
    if not isinstance(observations, dict):
        return observations
    return {key: _numbers(x) for key, x in observations.items() if not isinstance(x, list)}
