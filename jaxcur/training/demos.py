"""Reads demonstrations: a JSON or JSON Lines file of seeds and actions, or a Minari data set."""

import contextlib
import heapq
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from jaxcur import limits
from jaxcur.envs.built_in import BuiltInDomain
from jaxcur.envs.capabilities import PythonEnvironment, level_seeds, success_of
from jaxcur.envs.gymnasium.spaces import Spaces, action_mask, read_spaces
from jaxcur.envs.observations import (
    domain_actions,
    flat_observation,
    flat_observations,
    interface_of,
    original_action,
    split_batch,
    stepped_interface,
)
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, import_extra, located, warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.exploration.solutions import MOST_SOLUTIONS, Demo, Demos
from jaxcur.files import read_bytes
from jaxcur.teachers.names import DEFAULT_METHOD, EXPLORE
from jaxcur.teachers.scores import SUCCESS_KEYS, Episode
from jaxcur.training.settings import CannotExplore, explorer_for, last_start
from jaxcur.training.stepwise_play import EpisodeSuccess, environment, replayed, summary
from jaxcur.validation import Natural, Schema, validated

_Scored = tuple[Episode, Demo]


_REMEDY = "use a data set of this environment, or give seeds and actions, which are replayed"


class _Episode(Schema):
    """One episode in a file of demonstrations: its seed and its actions."""

    seed: Annotated[Natural, Field(lt=2**32)]
    actions: Annotated[list[Any], Field(min_length=1)]


def read_demos(
    source: str | os.PathLike[str], experiment: Experiment, teachers: Collection[str]
) -> Demos:
    """Reads the best demonstrations, and leaves out those that the task counts as failures.

    Args:
      source: A JSON or JSON Lines file, or the folder or the id of a Minari data set.
      experiment: Its final task is the task that the demonstrations were played in.
      teachers: The names of the teachers that will train. One of them must imitate.

    Returns:
      The demonstrations, with the steps that replaying them has cost.

    Raises:
      InputError: If the source cannot be read, does not fit the task, or has no usable episode.
    """
    task = experiment.family.final
    path = Path(source)
    with located(f"demos: {os.fspath(source)}"):
        if not {DEFAULT_METHOD, EXPLORE} & set(teachers):
            raise InputError("only the teachers auto and explore imitate; add one of them")
        if isinstance(explorer := explorer_for(experiment), CannotExplore):
            raise InputError(f"the teacher {explorer.reason}")
        is_file = path.is_file() or path.suffix.lower() in (".json", ".jsonl")
        episodes = _of_file(path, task) if is_file else minari_episodes(source, task)
        judge = EpisodeSuccess(experiment)
        count = steps = failed = 0
        best: list[tuple[float, int, Demo]] = []
        for count, (episode, demo) in enumerate(episodes, 1):
            success = judge(episode)
            total = episode.total_reward
            steps += episode.length if is_file else 0
            if success == 0:
                failed += 1
                continue
            push = heapq.heappush if len(best) < MOST_SOLUTIONS else heapq.heappushpop
            push(best, (total, count, demo._replace(total=np.inf if success >= 1 else total)))
        if not count:
            raise InputError("it has no episodes")
        if not best:
            why = "; were they played in this task, from these seeds?" if is_file else ""
            raise InputError(f"none of its {count} episodes reaches the goal{why}")
        if steps > last_start(experiment):
            raise InputError(f"to replay them takes {steps:,} steps, which is the whole budget")
    if failed:
        warn(f"{failed} of {count} demonstrations do not reach the goal, and are left out")
    return Demos([demo for *_, demo in sorted(best)], steps)


def _of_file(path: Path, task: Task) -> Iterator[_Scored]:
    """Replays each episode of a file of seeds and actions."""
    episodes = located_episodes(path)
    with environment(task, drawn=False) as env:
        for where, episode in episodes:
            with located(where):
                yield _replayed(task, env, validated(_Episode, episode))


def _replayed(task: Task, env: Any, episode: _Episode) -> _Scored:
    """Replays one episode, with the likeliest reading of its actions that the environment takes."""
    if episode.seed in level_seeds(task.domain, evaluation=True):
        raise InputError(f"its seed {episode.seed} is that of a level held out for evaluation")
    actions = domain_actions(task, episode.actions)
    *precise, fitting = _readings(task, env, episode.actions, actions)
    for reading in precise:
        # An environment may insist on the type of its Box, and then it was not played with these.
        with contextlib.suppress(Exception):
            return _played(task, env, episode.seed, reading, actions)
    return _played(task, env, episode.seed, fitting, actions)


def _readings(task: Task, env: Any, recorded: Any, actions: np.ndarray) -> list[Sequence[Any]]:
    """Returns the ways to read the `recorded` actions as the environment's, the likeliest first.

    The last reading has the dtype of the action space. A controller often gives a float32 Box
    actions in float64, and a rounded action can lead to another episode, so any more precise
    reading comes first.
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


def _played(
    task: Task, env: Any, seed: int, env_actions: Sequence[Any], actions: np.ndarray
) -> _Scored:
    """Replays the environment's actions `env_actions`, which stand for the domain's `actions`."""
    interface = stepped_interface(task)
    played = []
    seen = []
    masks: list[Any] = []
    is_python = isinstance(task.domain, PythonEnvironment)
    for step in replayed(task, env, seed, env_actions):
        played.append(step)
        observation = step.observation
        seen.append(flat_observation(observation, interface) if is_python else observation)
        masks.append(action_mask(env, observation) if task.spec.has_masks else [])
    demo = Demo(np.array(seen[:-1]), np.array(masks[:-1]), actions[: len(seen) - 1], 0)
    return summary(played), demo


def located_episodes(path: Path) -> list[tuple[str, Any]]:
    """Returns each episode as it is written, with words that say where in the file it is."""
    data = read_bytes(path, limits.DEMO_BYTES, "use fewer episodes, or Minari")
    if path.suffix.lower() == ".jsonl":
        return list(_of_lines(data))
    try:
        episodes = _parsed(data, first_line=1)
    except InputError as error:
        if _starts_with_a_whole_line(data):
            raise InputError(f"{error}; JSON Lines need the suffix .jsonl") from None
        raise
    listed = episodes if isinstance(episodes, list) else [episodes]
    return [(f"episode {number}", episode) for number, episode in enumerate(listed, 1)]


def _of_lines(data: bytes) -> Iterator[tuple[str, Any]]:
    """Yields the episodes of a JSON Lines file, as `located_episodes` returns them."""
    count = 0
    for number, line in enumerate(data.splitlines(), 1):
        if line.strip():
            count += 1
            yield f"episode {count}, on line {number}", _parsed(line, first_line=number)


def _parsed(data: bytes, first_line: int) -> Any:
    """Parses JSON that begins at this line of a file. An error names the line at fault."""
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        cause = f"{error.msg} (column {error.colno})"
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        cause = "it is not UTF-8"
    except (ValueError, RecursionError):
        line = first_line
        cause = "what starts there is nested too deeply, or a number is too long"
    raise InputError(f"it is not JSON at line {line}: {cause}")


def _starts_with_a_whole_line(data: bytes) -> bool:
    """Whether the first line is a JSON object by itself, as in JSON Lines."""
    try:
        return isinstance(json.loads(data.lstrip().partition(b"\n")[0]), dict)
    except (ValueError, RecursionError):
        return False


def minari_episodes(source: str | os.PathLike[str], task: Task) -> Iterator[tuple[Episode, Demo]]:
    """Yields each episode of a Minari data set. None is replayed, so this costs no steps."""
    dataset = _opened(source)
    interface = interface_of(task)
    _check_environment(dataset.env_spec, task)
    _check_spaces(dataset, task)
    columns = interface.get("mask_columns", (0, 0))
    if task.spec.has_masks and "mask_columns" not in interface:
        raise InputError("it lacks the task's action masks; give seeds and actions instead")
    held_out = level_seeds(task.domain, evaluation=True)
    about = dataset.storage.get_episode_metadata(dataset.episode_indices)
    for episode, metadata in zip(dataset.iterate_episodes(), about, strict=True):
        if metadata.get("seed") in held_out:
            raise InputError(
                f"its seed {metadata['seed']} is that of a level held out for evaluation"
            )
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
    """Opens a Minari data set, by its folder or by its id."""
    minari = import_extra("minari", "minari")
    try:
        folder = Path(source, "data") if Path(source, "data").is_dir() else Path(source)
        return minari.MinariDataset(folder) if folder.is_dir() else minari.load_dataset(str(source))
    except Exception as error:  # Minari raises many kinds of error for what it cannot open.
        raise InputError(
            f"no such file, and Minari cannot open it ({error}); for a published data set, first "
            f"run: minari download {source}"
        ) from None


def _check_environment(recorded: Any, task: Task) -> None:
    """Refuses a data set whose `EnvSpec` is of another environment. No code is imported for it."""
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
    """Whether a data set's `EnvSpec` describes another environment than `env`."""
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
        expected = read_spaces(env, None)
    recorded = read_spaces(dataset, None)
    reads_only_an_image = task.spec.interface.get("image")
    if not reads_only_an_image and not _observed(expected) <= _observed(recorded):
        raise InputError(f"its observations are not those of the task; {_REMEDY}")
    if _kind_of_actions(expected) != _kind_of_actions(recorded):
        raise InputError(f"its actions are not those of the task; {_REMEDY}")


def _observed(spaces: Spaces) -> set[tuple[str, int]]:
    return {(variable.name, variable.categories) for variable in spaces.variables}


def _kind_of_actions(spaces: Spaces) -> tuple[object, ...]:
    return len(spaces.actions), spaces.choices, spaces.action_bounds is None


def _numbers(observations: Any) -> Any:
    """Returns the observations without any text, such as a mission."""
    if not isinstance(observations, dict):
        return observations
    return {
        key: _numbers(value) for key, value in observations.items() if not isinstance(value, list)
    }
