"""The folder of `jaxcur train`. It belongs to one experiment, and to one process at a time."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import filelock

from jaxcur.errors import InputError, located
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.identity import identity
from jaxcur.files import output_folder, read_bytes, write_text, writing
from jaxcur.storage.checkpoint import Checkpoint
from jaxcur.storage.training_folder import FolderInfo
from jaxcur.training.settings import LoopSettings, budget_of, resolved_settings, with_settings

ABOUT, CHECKPOINT, POLICY, AGENT = "training.json", "checkpoint.npz", "policy.npz", "agent.pickle"
_AMONG_THE_SETTINGS = ("seed", "agent", "metrics", "total_steps")
_ELSEWHERE = "choose another folder with --out"


class TrainingFolder:
    """A context manager, which holds the folder's lock."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = output_folder(path)
        self._lock = filelock.FileLock(self.path / ".lock", blocking=False)

    def __enter__(self) -> Self:
        with writing(self.path):
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise InputError(
                    f"{self.path}: another process is training there; wait for it, or {_ELSEWHERE}"
                ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def claim(self, experiment: Experiment) -> tuple[Experiment, LoopSettings]:
        """Refuses a folder with anything else in it than the start of this very training.

        Returns the experiment and the loop's settings, with the defaults that the folder had.
        """
        about, loop = self.path / ABOUT, LoopSettings()
        info = _info(experiment, loop)
        with located(self.path):
            if any(self.path.glob(f"*/{CHECKPOINT}")):
                found = _read(about, info)
                kept = found.settings.keys() & info.settings.keys() - {*found.chosen, *info.chosen}
                changes = {
                    n: found.settings[n] for n in kept if found.settings[n] != info.settings[n]
                }
                if changes and found.settings.get("agent.kind") in (
                    None,
                    info.settings["agent.kind"],
                ):
                    experiment, loop = with_settings(experiment, loop, changes)
                    info = _info(experiment, loop)._replace(chosen=info.chosen)
                _check(found, info, experiment)
            elif not about.exists():
                for name in (POLICY, AGENT, "report.html"):
                    if (self.path / name).exists():
                        raise InputError(f"its {name} is from something else; {_ELSEWHERE}")
        digests = {name: x for name, x in info.digests.items() if name not in _AMONG_THE_SETTINGS}
        write_text(about, info._replace(digests=digests).to_text())
        return experiment, loop

    def of_run(self, teacher: str, trial: int) -> Path:
        return self.path / f"{re.sub(r'[^A-Za-z0-9_.]', '_', teacher)}-{trial}"


def read_checkpoint(folder: Path, axes: Iterable[str] = ()) -> Checkpoint | None:
    """Takes a run's own folder, and the names of its family's axes."""
    if not (path := folder / CHECKPOINT).exists():
        return None
    try:
        return Checkpoint.from_bytes(read_bytes(path), folder.name.rpartition("-")[0], list(axes))
    except InputError as error:
        raise InputError(f"{path}: {error}; to start that run again, delete it") from None


def _info(experiment: Experiment, loop: LoopSettings) -> FolderInfo:
    digests = identity(experiment, with_lengths=False)
    return FolderInfo(budget_of(experiment), digests, *resolved_settings(experiment, loop))


def _read(about: Path, asked: FolderInfo) -> FolderInfo:
    try:
        return FolderInfo.from_bytes(read_bytes(about), asked)
    except InputError as error:
        raise InputError(f"{ABOUT}: {error}; {_ELSEWHERE}") from None


def _check(found: FolderInfo, asked: FolderInfo, experiment: Experiment) -> None:
    names = [*found.digests, *(name for name in asked.digests if name not in _AMONG_THE_SETTINGS)]
    parts = [name for name in names if found.digests.get(name) != asked.digests.get(name)]
    names = [*found.settings, *asked.chosen]
    parts += [name for name in names if found.settings.get(name) != asked.settings.get(name)]
    if parts := list(dict.fromkeys(parts)):
        shown = ", ".join(parts[:3]) + ", …" * bool(parts[3:])
        raise InputError(f"it is from another experiment, which differs in {shown}; {_ELSEWHERE}")
    budget, grows = found.total_steps, asked.total_steps > found.total_steps
    if asked.total_steps < budget or (grows and experiment.base_learner.has_schedule):
        why = "the learner has a schedule that follows it" if grows else "cannot shrink"
        raise InputError(f"its budget is {budget:,} steps, and {why}; keep that, or {_ELSEWHERE}")
