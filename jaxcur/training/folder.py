"""The folder of `jaxcur train`. It belongs to one experiment, and to one process at a time."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import filelock

from jaxcur.errors import InputError
from jaxcur.files import output_folder, read_bytes, writing
from jaxcur.storage.training_folder import Checkpoint
from jaxcur.tasks.family import Family

# The slowest to draw come first.
FIGURES = (
    "task_shares",
    "axis_shares",
    "axis_scores",
    "solution_cost",
    "curves",
    "agents",
    "final_score",
)
CHECKPOINT, POLICY, AGENT = "checkpoint.npz", "policy.npz", "agent.pickle"
LAST = "last-"  # In front of either name, for a run's last agent.
ELSEWHERE = "choose another folder with --out"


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
                    f"{self.path}: another process is training there; wait for it, or {ELSEWHERE}"
                ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def checkpoints(self) -> Iterator[tuple[Path, Checkpoint]]:
        """Yields each run's own folder, with its checkpoint."""
        for path in sorted(self.path.glob(f"*/{CHECKPOINT}")):
            if checkpoint := read_checkpoint(path.parent):
                yield path.parent, checkpoint

    def runs_of(self, teacher: str) -> list[Path]:
        """Returns the folders that the teacher's trials have so far."""
        return sorted(self.path.glob(self.of_run(teacher, 0).name.removesuffix("0") + "[0-9]*"))

    def of_run(self, teacher: str, trial: int) -> Path:
        return self.path / f"{re.sub(r'[^A-Za-z0-9_.]', '_', teacher)}-{trial}"


def first_few(names: Sequence[str]) -> str:
    """Lists what differs between two experiments, for a message."""
    return ", ".join([*names[:3], "…"] if names[3:] else names)


def read_checkpoint(folder: Path, family: Family | None = None) -> Checkpoint | None:
    """Takes a run's own folder, and its family if the run is to go on."""
    axes = {name: len(axis) for name, axis in family.axes.items()} if family else {}
    if not (path := folder / CHECKPOINT).exists():
        return None
    try:
        return Checkpoint.from_bytes(read_bytes(path), folder.name.rpartition("-")[0], axes)
    except InputError as error:
        raise InputError(f"{path}: {error}; to start that run again, delete it") from None


def check_budget(run: Path, checkpoint: Checkpoint, total_steps: int) -> None:
    if (steps := checkpoint.record["steps"]) > total_steps:
        raise InputError(
            f"the run {run.name} has taken {steps:,} steps, and a budget cannot be less; raise "
            f"total_steps, or {ELSEWHERE}"
        )
