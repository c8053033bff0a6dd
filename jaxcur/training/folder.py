"""The folder of `jaxcur train`. It belongs to one experiment, and to one process at a time."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import filelock

from jaxcur.errors import InputError, located
from jaxcur.files import output_folder, read_bytes, write_text, writing
from jaxcur.training.checkpoint import Checkpoint

_FORMAT = 1
ABOUT, CHECKPOINT, POLICY, AGENT = "training.json", "checkpoint.npz", "policy.npz", "agent.pickle"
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

    def claim(self, identity: Mapping[str, str], total_steps: int, *, has_schedule: bool) -> None:
        """Refuses a folder with anything else in it than the start of this very training."""
        about = self.path / ABOUT
        with located(self.path):
            if any(self.path.glob(f"*/{CHECKPOINT}")):
                _check(_read(about), identity, total_steps, has_schedule)
            elif not about.exists():
                for name in (POLICY, AGENT, "report.html"):
                    if (self.path / name).exists():
                        raise InputError(f"its {name} is from something else; {_ELSEWHERE}")
        own = {"format": _FORMAT, "total_steps": total_steps, "experiment": identity}
        write_text(about, json.dumps(own, indent=1))

    def of_run(self, teacher: str, trial: int) -> Path:
        return self.path / f"{re.sub(r'[^A-Za-z0-9_.]', '_', teacher)}-{trial}"


def read_checkpoint(folder: Path) -> Checkpoint | None:
    if not (path := folder / CHECKPOINT).exists():
        return None
    try:
        return Checkpoint.from_bytes(read_bytes(path))
    except InputError as error:
        raise InputError(f"{path}: {error}; to start that run again, delete it") from None


def _read(about: Path) -> tuple[dict[str, str], int]:
    try:
        given = json.loads(about.read_bytes())
        if given["format"] <= _FORMAT:
            return dict(given["experiment"]), int(given["total_steps"])
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"its {ABOUT} is missing or damaged; {_ELSEWHERE}") from None
    raise InputError(f"its format {given['format']} needs a newer jaxcur")


def _check(
    found: tuple[dict[str, str], int],
    identity: Mapping[str, str],
    total_steps: int,
    has_schedule: bool,
) -> None:
    earlier, budget = found
    if parts := [
        name for name in {**identity, **earlier} if earlier.get(name) != identity.get(name)
    ]:
        shown = ", ".join(parts[:3]) + ", …" * bool(parts[3:])
        raise InputError(f"it is from another experiment, which differs in {shown}; {_ELSEWHERE}")
    if total_steps < budget or (total_steps > budget and has_schedule):
        why = (
            "the learner has a schedule that follows it"
            if total_steps > budget
            else "cannot shrink"
        )
        raise InputError(f"its budget is {budget:,} steps, and {why}; keep that, or {_ELSEWHERE}")
