"""Ties a folder to one experiment, and to the settings that its runs began with."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxcur.errors import InputError, located, warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.identity import digest_by_name, identity
from jaxcur.experiments.loading import Origin
from jaxcur.files import read_bytes, write_text
from jaxcur.storage.migrations.defaults import WITHOUT_STATISTICS
from jaxcur.storage.training_folder import FolderInfo
from jaxcur.tasks.axes import Axis, Discrete
from jaxcur.tasks.listing import Listing
from jaxcur.teachers.kinds import MakeMethod
from jaxcur.training.folder import (
    ABOUT,
    AGENT,
    CHECKPOINT,
    ELSEWHERE,
    FIGURES,
    LAST,
    POLICY,
    TrainingFolder,
    check_budget,
)
from jaxcur.training.folder_code import code_digests, has_changed
from jaxcur.training.resolved_settings import resolved_settings, with_settings
from jaxcur.training.settings import LoopSettings, budget_of

_AMONG_THE_SETTINGS = ("seed", "agent", "metrics", "total_steps")
_WRITTEN = (
    *(POLICY, AGENT, LAST + POLICY, LAST + AGENT, "report.html"),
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
    info = _info(experiment, loop, code_digests(experiment, methods), starts)
    info = info._replace(chosen=[name for name in info.chosen if name not in defaults])
    with located(folder.path):
        if not about.exists():
            _refuse_others_files(folder, methods)
        elif (found := _read(about, info)) and any(folder.path.glob(f"*/{CHECKPOINT}")):
            if (with_grid := _with_its_ranges(experiment, found)) is not experiment:
                return claim(folder, with_grid, loop, defaults, methods, origin, starts)
            kept = found.settings.keys() & info.settings.keys() - {*found.chosen, *info.chosen}
            changes = {n: found.settings[n] for n in kept if found.settings[n] != info.settings[n]}
            if changes and found.settings.get("agent.kind") in (None, info.settings["agent.kind"]):
                digested = {n: x for n, x in changes.items() if n not in WITHOUT_STATISTICS}
                before = _info(*with_settings(experiment, loop, digested), info.code, starts)
                experiment, loop = with_settings(experiment, loop, changes)
                settings = resolved_settings(experiment, loop)[0]
                info = info._replace(digests=before.digests, settings=settings)
            _check(found, info, experiment)
            # A schedule could not grow again, so nothing is recorded of a budget that is too small.
            if info.total_steps < found.total_steps and experiment.base_learner.has_schedule:
                for run, checkpoint in folder.checkpoints():
                    check_budget(run, checkpoint, info.total_steps)
            idle = {
                f"the teacher {n}"
                for n in methods
                if not (folder.of_run(n, 0) / CHECKPOINT).exists()
            }
            _check_code({n: own for n, own in found.code.items() if n not in idle}, info.code)
            info = info._replace(code={**found.code, **info.code})
    digests = {name: x for name, x in info.digests.items() if name not in _AMONG_THE_SETTINGS}
    if origin:
        origin = origin._replace(document=origin.document | {"final": experiment.final})
    write_text(about, info._replace(digests=digests, origin=origin).to_text())
    return experiment, loop


def _refuse_others_files(folder: TrainingFolder, methods: Iterable[str]) -> None:
    runs = (folder.of_run(name, 0).name.removesuffix("0") + "[0-9]*" for name in methods)
    for pattern in (f"*/{CHECKPOINT}", *_WRITTEN, *runs):
        for path in folder.path.glob(pattern):
            name = path.relative_to(folder.path)
            raise InputError(
                f"its {name} is from something else, since it has no {ABOUT}; {ELSEWHERE}"
            )


def _check_code(found: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    for name in sorted(found.keys() & asked.keys()):
        if changed := has_changed(found[name], asked[name]):
            raise InputError(
                f"it is from another experiment: the code of {name} has changed, or a value that "
                f"this code reads; undo that, or {ELSEWHERE}"
            )
        if changed is None:
            warn(f"after an upgrade of Python or a library, an edit to {name} cannot be seen")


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
    if bounds := experiment.base_learner.bounds:
        digests["the scale of the observations"] = digest_by_name(bounds)
    return FolderInfo(budget_of(experiment), digests, *resolved_settings(experiment, loop), code)


def _axes(listing: Listing) -> object:
    def described(axis: Axis) -> object:
        if isinstance(axis, Discrete):  # Its values may be objects, which JSON cannot hold.
            return axis.is_ordered, axis.values, axis.target_shares()
        return axis.to_json()

    axes = [(name, described(axis)) for name, axis in listing.family.axes.items()]
    return axes, listing.family.features(), [each.factor for each in listing.parameters]


def _with_its_ranges(experiment: Experiment, found: FolderInfo) -> Experiment:
    """A folder whose ranges were trained on as a grid of tasks goes on with that grid."""
    final = experiment.family.final
    if experiment.family.is_listed or final.vary or "the axes" in found.digests:
        return experiment
    listed = dataclasses.replace(final, lists_ranges=True)
    other = experiment.replace(tasks=[listed if t is final else t for t in experiment.tasks])
    vars(other).update(origin=experiment.origin)
    return other


def _read(about: Path, asked: FolderInfo) -> FolderInfo:
    try:
        return FolderInfo.from_bytes(read_bytes(about), asked)
    except InputError as error:
        raise InputError(f"{ABOUT}: {error}; {ELSEWHERE}") from None


def _check(found: FolderInfo, asked: FolderInfo, experiment: Experiment) -> None:
    names = [*found.digests, *(name for name in asked.digests if name not in _AMONG_THE_SETTINGS)]
    parts = [name for name in names if found.digests.get(name) != asked.digests.get(name)]
    names = [*found.settings, *asked.chosen]
    parts += [name for name in names if found.settings.get(name) != asked.settings.get(name)]
    if parts := list(dict.fromkeys(parts)):
        shown = ", ".join(parts[:3]) + ", …" * bool(parts[3:])
        raise InputError(f"it is from another experiment, which differs in {shown}; {ELSEWHERE}")
    if asked.total_steps > found.total_steps and experiment.base_learner.has_schedule:
        raise InputError(
            f"its budget is {found.total_steps:,} steps, and the learner has a schedule that "
            f"follows it; keep that, or {ELSEWHERE}"
        )
