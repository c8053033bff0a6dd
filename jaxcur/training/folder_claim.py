"""Ties a folder to one experiment: to the settings and the user's code that its runs began with."""

import dataclasses
import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxcur.envs.built_in import BuiltInDomain
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, located, warn
from jaxcur.experiments.experiment import Experiment, Origin
from jaxcur.experiments.identity import OUTPUT, digest_by_name, file_digests, identity
from jaxcur.experiments.task_family import TaskFamily, expanded
from jaxcur.files import read_bytes, write_text
from jaxcur.learners.interface import HasNetwork, own_network_of
from jaxcur.storage.fingerprint import CodeDigests, code_digests
from jaxcur.storage.migrations import training_folders
from jaxcur.storage.migrations.defaults import LATER_PPO_SETTINGS
from jaxcur.storage.training_folder import ABOUT, FolderInfo
from jaxcur.tasks.axes import Discrete
from jaxcur.tasks.buffer import Listing
from jaxcur.tasks.values import Axis
from jaxcur.teachers.method import MakeMethod, method_named
from jaxcur.teachers.names import TEACHERS
from jaxcur.teachers.scores import score_function
from jaxcur.training.folder import (
    AGENT_FILES,
    CHECKPOINT,
    ELSEWHERE,
    FIGURES,
    TrainingFolder,
    check_budget,
    first_few,
    has_trained,
    trust_origin,
)
from jaxcur.training.resolved_settings import resolved_settings, with_settings
from jaxcur.training.settings import LoopSettings, budget_of

_AMONG_THE_SETTINGS = ("seed", "agent", "metrics", "total_steps")
# The files that training writes at the top of a folder.
_WRITTEN = (
    *AGENT_FILES,
    "report.html",
    "values.csv",
    "curves.csv",
    "tables.tex",
    *(f"{name.replace('_', '-')}.pdf" for name in FIGURES),
)


def claim(
    folder: TrainingFolder,
    experiment: Experiment,
    loop: LoopSettings,
    defaults: Collection[str],
    methods: Mapping[str, str | MakeMethod],
    origin: Origin | None,
    starts: Mapping[str, object],
) -> tuple[Experiment, LoopSettings]:
    """Records this training in the folder, or refuses a folder that holds anything else.

    Args:
      folder: The folder, whose lock is held.
      experiment: The experiment that is about to be trained.
      loop: The settings of the training loop.
      defaults: The names of the experiment's settings that jaxcur has set, and not the user.
      methods: The teachers by name.
      origin: The file or the id that the experiment is from, which `play` loads again.
      starts: The policy and the demonstrations that the runs begin with, by name.

    Returns:
      The experiment and the loop's settings, with the defaults that the folder's runs began with.

    Raises:
      InputError: If the folder is from another experiment, or training would overwrite a file.
    """
    about = folder.path / ABOUT
    parts = code_parts(experiment, methods)
    code = {name: code_digests(part) for name, part in parts.items()}
    info = _info(experiment, loop, code, starts)
    by_task = file_digests(experiment.family.tasks)
    files = {name: digest for of_task in by_task.values() for name, digest in of_task.items()}
    info = info._replace(chosen=[name for name in info.chosen if name not in defaults])
    with located(folder.path):
        if not about.exists():
            _refuse_others_files(folder, methods)
        elif (found := _read(about, info)) and has_trained(folder):
            if (with_grid := _with_its_ranges(experiment, found)) is not experiment:
                return claim(folder, with_grid, loop, defaults, methods, origin, starts)
            if changes := _defaults_that_differ(found, info):
                digested = {
                    name: value for name, value in changes.items() if name not in LATER_PPO_SETTINGS
                }
                as_digested, loop_as_digested = with_settings(experiment, loop, digested)
                before = _info(as_digested, loop_as_digested, info.code, starts)
                experiment, loop = with_settings(experiment, loop, changes)
                settings = resolved_settings(experiment, loop).values
                info = info._replace(digests=before.digests, settings=settings)
            _check(found, info, experiment)
            # A schedule could not grow again, so nothing is recorded of a budget that is too small.
            if info.total_steps < found.total_steps and experiment.base_learner.has_schedule:
                for run, checkpoint in folder.checkpoints():
                    check_budget(run, checkpoint, info.total_steps)
            if found.files is not None:
                _check_files(found.files, files)
                files = dict(found.files)  # A file that has appeared since is the runs' own output.
            idle = {
                f"the teacher {name}"
                for name in methods
                if not any((run / CHECKPOINT).exists() for run in folder.runs_of(name))
            }
            for name in sorted(found.code.keys() & code.keys() - idle):
                check_code(name, parts[name], found.code[name], code[name])
            info = info._replace(code={**found.code, **info.code})
    digests = {
        name: value for name, value in info.digests.items() if name not in _AMONG_THE_SETTINGS
    }
    if origin:
        origin = origin._replace(document=origin.document | {"final": experiment.final})
        trust_origin(folder.path, origin)
    write_text(about, info._replace(digests=digests, files=files, origin=origin).to_text())
    return experiment, loop


def _defaults_that_differ(found: FolderInfo, asked: FolderInfo) -> dict[str, Any]:
    """Returns the folder's values of the settings that nobody chose, where today's differ."""
    if found.settings.get("agent.kind") not in (None, asked.settings["agent.kind"]):
        return {}
    chosen = {*found.chosen, *asked.chosen}
    defaults = (found.settings.keys() & asked.settings.keys()) - chosen
    return {
        name: found.settings[name]
        for name in defaults
        if found.settings[name] != asked.settings[name]
    }


def _refuse_others_files(folder: TrainingFolder, methods: Iterable[str]) -> None:
    """Refuses a folder with no training.json, if training would overwrite one of its files."""
    written = (folder.path.glob(pattern) for pattern in (f"*/{CHECKPOINT}", *_WRITTEN))
    for paths in (*written, *map(folder.runs_of, methods)):
        for path in paths:
            name = path.relative_to(folder.path)
            raise InputError(
                f"its {name} is from something else, since it has no {ABOUT}; {ELSEWHERE}"
            )


def _check_files(found: Mapping[str, str], asked: Mapping[str, str]) -> None:
    """Refuses a change to a file that a task names. Both arguments map names to digests."""
    inputs = [name for name in found if OUTPUT not in (found[name], asked.get(name))]
    if changed := [name for name in inputs if found[name] != asked.get(name)]:
        raise InputError(
            f"it is from another experiment: a file that its task names has changed: "
            f"{first_few(changed)}; undo that, or {ELSEWHERE}"
        )


def _info(
    experiment: Experiment,
    loop: LoopSettings,
    code: Mapping[str, Any],
    starts: Mapping[str, object],
) -> FolderInfo:
    """Returns what a folder records of this experiment, apart from its files and its origin."""
    order = digest_by_name([task.name for task in experiment.family.tasks])
    digests = identity(experiment, with_lengths=False) | {"the order of the tasks": order}
    if not experiment.family.is_listed:
        digests["the axes"] = digest_by_name(_axes(experiment.family.listing))
    digests |= {name: digest_by_name(part) for name, part in starts.items()}
    learner = experiment.base_learner
    if isinstance(learner, HasNetwork) and learner.bounds:
        digests["the scale of the observations"] = digest_by_name(learner.bounds)
    settings, chosen = resolved_settings(experiment, loop)
    # A variant differs only if its final task or the axes do.
    originals = (task for task in experiment.tasks if not task.place)
    task_keys = {f"task {task.name!r}": _key_digests(task) for task in originals}
    return FolderInfo(budget_of(experiment), digests, settings, chosen, code, task_keys)


def _key_digests(task: Task) -> dict[str, str]:
    """Returns a short digest of each key of a task, so that a message can name a changed key."""
    domain = task.domain
    keys: Mapping[Any, object]
    if isinstance(domain, BuiltInDomain):
        keys = domain.own_keys()
    else:
        keys = domain if isinstance(domain, Mapping) else getattr(domain, "__dict__", {})
    keys = {**keys, "max_steps": task.max_steps, "until": task.until, "variables": task.variables}
    return {str(key): digest_by_name(value)[:8] for key, value in keys.items()}


def _axes(listing: Listing) -> object:
    """Returns a description of a family's axes, from which their digest is made."""

    def described(axis: Axis) -> object:
        if isinstance(axis, Discrete):  # The values may be objects, which JSON cannot hold.
            return axis.is_ordered, axis.values, axis.target_shares()
        return axis.to_json()

    axes = [(name, described(axis)) for name, axis in listing.family.axes.items()]
    return axes, listing.family.features(), [parameter.factor for parameter in listing.parameters]


class _ExperimentOnAGrid(Experiment):
    """An experiment whose ranges become listed variants, even though PPO needs none."""

    def _family_of(self, final: Task, is_ppo: bool) -> TaskFamily:
        return expanded(final, takes_numbers=False)


def _with_its_ranges(experiment: Experiment, found: FolderInfo) -> Experiment:
    """Returns the experiment with its ranges as a grid of tasks, if the folder trained so."""
    family = experiment.family
    if family.is_listed or family.final.vary or "the axes" in found.digests:
        return experiment
    names = [field.name for field in dataclasses.fields(experiment) if field.init]
    settings = {name: getattr(experiment, name) for name in names}
    return _ExperimentOnAGrid(**settings, loaded_from=experiment.origin)


def _read(about: Path, asked: FolderInfo) -> FolderInfo:
    """Reads a training.json. `asked` fills in what the oldest format did not record."""
    try:
        return FolderInfo.from_bytes(read_bytes(about), asked)
    except InputError as error:
        raise InputError(f"{ABOUT}: {error}; {ELSEWHERE}") from None


def _differences(found: FolderInfo, asked: FolderInfo) -> list[str]:
    """Returns each part or setting that differs, with the keys or the values that do."""
    differences = {}
    for name in [*found.digests, *(n for n in asked.digests if n not in _AMONG_THE_SETTINGS)]:
        if found.digests.get(name) != asked.digests.get(name):
            differences[name] = name
            if name in found.task_keys and name in asked.task_keys:
                before, now = found.task_keys[name], asked.task_keys[name]
                keys = [key for key in {**before, **now} if before.get(key) != now.get(key)]
                differences[name] = f"{name} ({first_few(keys)})" if keys else name
    for name in [*found.settings, *asked.chosen]:
        was = found.settings.get(name)
        is_now = asked.settings.get(name)
        if was != is_now:
            differences[name] = f"{name} (was {json.dumps(was):.40}, is {json.dumps(is_now):.40})"
    # A final task's key says more than the list of the variants that have changed with it.
    return sorted(differences.values(), key=lambda text: "(" not in text)


def _check(found: FolderInfo, asked: FolderInfo, experiment: Experiment) -> None:
    """Refuses another experiment, and a larger budget for a learner that has a schedule."""
    if differences := _differences(found, asked):
        raise InputError(
            f"it is from another experiment, which differs in {first_few(differences)}; {ELSEWHERE}"
        )
    if asked.total_steps > found.total_steps and experiment.base_learner.has_schedule:
        raise InputError(
            f"its budget is {found.total_steps:,} steps, and the learner has a schedule that "
            f"follows it; keep that, or {ELSEWHERE}"
        )


def code_parts(
    experiment: Experiment, methods: Mapping[str, str | MakeMethod]
) -> dict[str, object]:
    """Returns each part that may be the user's code, by its name."""
    parts: dict[str, object] = {
        "the environment": [task.domain for task in experiment.family.tasks],
        "the learner": _users_code(experiment.base_learner),
        "the score": score_function(experiment.metrics.success),
    }
    for name, method in methods.items():
        if name not in TEACHERS:
            parts[f"the teacher {name}"] = method_named(method)
    return parts


def _users_code(learner: Any) -> object:
    """Returns what the user may have written of a learner."""
    if learner.kind == "sb3":
        return learner.algorithm, learner.arguments
    return getattr(learner, "learner", None) or (type(learner), own_network_of(learner))


def check_code(name: str, part: object, before: CodeDigests, now: CodeDigests) -> None:
    """Refuses a part that has changed since the folder recorded it, and names the change."""
    if before.get("format") == 2:
        changes = {"": _has_changed(before, training_folders.digests_of(part, before))}
        causes = []
    else:
        changes = {"": _has_changed(before, now)}
        for key in sorted(before["optional"].keys() & now["optional"].keys()):
            changes[key] = _has_changed(before["optional"][key], now["optional"][key])
        common = sorted(before["values"].keys() & now["values"].keys())
        causes = [key for key in common if before["values"][key] != now["values"][key]]
        # An environment variable counts only while it is set.
        set_once = before["values"].keys() ^ now["values"].keys()
        causes += sorted(key for key in set_once if key.startswith("$"))
        causes = causes or [key for key, changed in changes.items() if key and changed]
    if any(changes.values()):
        named = f": {first_few(causes)}" if causes else ""
        raise InputError(
            f"it is from another experiment: the code of {name} has changed, or a value that this "
            f"code reads{named}; undo that, or {ELSEWHERE}"
        )
    if None in changes.values():
        warn(f"after an upgrade of Python or a library, an edit to {name} cannot be seen")


def _has_changed(before: CodeDigests, now: CodeDigests) -> bool | None:
    """Returns None where an upgrade may be all that differs."""
    if before["whole"] == now["whole"]:
        return False
    if before["python"] != now["python"]:
        return None
    common = before["libraries"].keys() & now["libraries"].keys()
    is_upgraded = any(before["libraries"][name] != now["libraries"][name] for name in common)
    return None if is_upgraded and before["bytecode"] == now["bytecode"] else True
