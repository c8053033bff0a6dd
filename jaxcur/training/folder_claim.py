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
from jaxcur.tasks.axes import Axis, Discrete
from jaxcur.tasks.listing import Listing
from jaxcur.teachers.kinds import MakeMethod, method_named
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
_WRITTEN = (
    *AGENT_FILES,
    "report.html",
    *("values.csv", "curves.csv", "tables.tex", *(f"{n.replace('_', '-')}.pdf" for n in FIGURES)),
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
    """Refuses a folder with anything else in it than the start of this very training.

    Returns the experiment and the loop's settings, with the defaults that the folder had.
    `defaults` names the experiment's settings that the user did not choose.
    """
    about = folder.path / ABOUT
    parts = code_parts(experiment, methods)
    code = {name: code_digests(part) for name, part in parts.items()}
    info = _info(experiment, loop, code, starts)
    by_task = file_digests(experiment.family.tasks)
    files = {name: digest for each in by_task.values() for name, digest in each.items()}
    info = info._replace(chosen=[name for name in info.chosen if name not in defaults])
    with located(folder.path):
        if not about.exists():
            _refuse_others_files(folder, methods)
        elif (found := _read(about, info)) and has_trained(folder):
            if (with_grid := _with_its_ranges(experiment, found)) is not experiment:
                return claim(folder, with_grid, loop, defaults, methods, origin, starts)
            kept = found.settings.keys() & info.settings.keys() - {*found.chosen, *info.chosen}
            changes = {n: found.settings[n] for n in kept if found.settings[n] != info.settings[n]}
            if changes and found.settings.get("agent.kind") in (None, info.settings["agent.kind"]):
                digested = {n: x for n, x in changes.items() if n not in LATER_PPO_SETTINGS}
                before = _info(*with_settings(experiment, loop, digested), info.code, starts)
                experiment, loop = with_settings(experiment, loop, changes)
                settings = resolved_settings(experiment, loop)[0]
                info = info._replace(digests=before.digests, settings=settings)
            _check(found, info, experiment)
            # A schedule could not grow again, so nothing is recorded of a budget that is too small.
            if info.total_steps < found.total_steps and experiment.base_learner.has_schedule:
                for run, checkpoint in folder.checkpoints():
                    check_budget(run, checkpoint, info.total_steps)
            if found.files is not None:
                _check_files(found.files, files)
                files = dict(found.files)  # One that has appeared since is the runs' own output.
            idle = {
                f"the teacher {name}"
                for name in methods
                if not any((run / CHECKPOINT).exists() for run in folder.runs_of(name))
            }
            for name in sorted(found.code.keys() & code.keys() - idle):
                check_code(name, parts[name], found.code[name], code[name])
            info = info._replace(code={**found.code, **info.code})
    digests = {name: x for name, x in info.digests.items() if name not in _AMONG_THE_SETTINGS}
    if origin:
        origin = origin._replace(document=origin.document | {"final": experiment.final})
        trust_origin(folder.path, origin)
    write_text(about, info._replace(digests=digests, files=files, origin=origin).to_text())
    return experiment, loop


def _refuse_others_files(folder: TrainingFolder, methods: Iterable[str]) -> None:
    written = (folder.path.glob(pattern) for pattern in (f"*/{CHECKPOINT}", *_WRITTEN))
    for paths in (*written, *map(folder.runs_of, methods)):
        for path in paths:
            name = path.relative_to(folder.path)
            raise InputError(
                f"its {name} is from something else, since it has no {ABOUT}; {ELSEWHERE}"
            )


def _check_files(found: Mapping[str, str], asked: Mapping[str, str]) -> None:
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
    order = digest_by_name([task.name for task in experiment.family.tasks])
    digests = identity(experiment, with_lengths=False) | {"the order of the tasks": order}
    if not experiment.family.is_listed:
        digests["the axes"] = digest_by_name(_axes(experiment.family.listing))
    digests |= {name: digest_by_name(each) for name, each in starts.items()}
    learner = experiment.base_learner
    if isinstance(learner, HasNetwork) and learner.bounds:
        digests["the scale of the observations"] = digest_by_name(learner.bounds)
    settings, chosen = resolved_settings(experiment, loop)
    # A variant differs only if its final task or the axes do.
    given = (task for task in experiment.tasks if not task.place)
    task_keys = {f"task {task.name!r}": _key_digests(task) for task in given}
    return FolderInfo(budget_of(experiment), digests, settings, chosen, code, task_keys)


def _key_digests(task: Task) -> dict[str, str]:
    domain = task.domain
    keys: Mapping[Any, object]
    if isinstance(domain, BuiltInDomain):
        keys = domain.own_keys()
    else:
        keys = domain if isinstance(domain, Mapping) else getattr(domain, "__dict__", {})
    keys = {**keys, "max_steps": task.max_steps, "until": task.until, "variables": task.variables}
    return {str(key): digest_by_name(value)[:8] for key, value in keys.items()}


def _axes(listing: Listing) -> object:
    def described(axis: Axis) -> object:
        if isinstance(axis, Discrete):  # Its values may be objects, which JSON cannot hold.
            return axis.is_ordered, axis.values, axis.target_shares()
        return axis.to_json()

    axes = [(name, described(axis)) for name, axis in listing.family.axes.items()]
    return axes, listing.family.features(), [each.factor for each in listing.parameters]


class _ExperimentOnAGrid(Experiment):
    """An experiment whose ranges become listed variants, even though PPO needs none."""

    def _family_of(self, final: Task, is_ppo: bool) -> TaskFamily:
        return expanded(final, takes_numbers=False)


def _with_its_ranges(experiment: Experiment, found: FolderInfo) -> Experiment:
    """A folder whose ranges were trained on as a grid of tasks goes on with that grid."""
    family = experiment.family
    if family.is_listed or family.final.vary or "the axes" in found.digests:
        return experiment
    names = [field.name for field in dataclasses.fields(experiment) if field.init]
    settings = {name: getattr(experiment, name) for name in names}
    return _ExperimentOnAGrid(**settings, loaded_from=experiment.origin)


def _read(about: Path, asked: FolderInfo) -> FolderInfo:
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
        was, is_now = found.settings.get(name), asked.settings.get(name)
        if was != is_now:
            differences[name] = f"{name} (was {json.dumps(was):.40}, is {json.dumps(is_now):.40})"
    # A final task's key says more than the list of the variants that have changed with it.
    return sorted(differences.values(), key=lambda text: "(" not in text)


def _check(found: FolderInfo, asked: FolderInfo, experiment: Experiment) -> None:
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
