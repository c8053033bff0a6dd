"""The folder of `jaxcur train`: its files, its lock, and whether the code in it may run.

A folder belongs to one process at a time. An agent that no checkpoint could write again is never
overwritten.
"""

import importlib.machinery
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import filelock

from jaxcur.errors import InputError, located, warn
from jaxcur.experiments.experiment import Origin
from jaxcur.files import output_folder, read_bytes, writing
from jaxcur.storage.libraries import is_installed
from jaxcur.storage.pickles import is_trusted, remember_trust
from jaxcur.storage.training_folder import ABOUT, Checkpoint, digest_of, origin_in
from jaxcur.tasks.family import Family

# The report's figures. The slowest to draw come first.
FIGURES = (
    "task_shares",
    "axis_shares",
    "axis_scores",
    "solution_cost",
    "curves",
    "agents",
    "final_score",
)
CHECKPOINT = "checkpoint.npz"
POLICY = "policy.npz"
AGENT = "agent.pickle"  # The agent of a user's own learner.
LAST = "last-"  # In front of `POLICY` or `AGENT`, for a run's last agent.
ELSEWHERE = "choose another folder with --out"

AGENT_FILES = (POLICY, AGENT, LAST + POLICY, LAST + AGENT)

_LIBRARY_WRAPPER = re.compile(r"(gymnasium|minigrid)\.wrappers[:.][A-Z]\w*")


class TrainingFolder:
    """The folder that `train` writes. As a context manager, it holds the folder's lock."""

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
        """Returns the path of one run's own folder, such as "auto-0"."""
        return self.path / f"{re.sub(r'[^A-Za-z0-9_.]', '_', teacher)}-{trial}"


def first_few(names: Sequence[str]) -> str:
    """Lists what differs between two experiments, for a message."""
    return ", ".join([*names[:3], "…"] if len(names) > 3 else names)


def read_checkpoint(folder: Path, family: Family | None = None) -> Checkpoint | None:
    """Reads the checkpoint in a run's own folder, or returns None if there is none.

    A run that is to go on needs its `family`, whose sizes the oldest format did not record.
    """
    axes = {name: len(axis) for name, axis in family.axes.items()} if family else {}
    if not (path := folder / CHECKPOINT).exists():
        return None
    try:
        return Checkpoint.from_bytes(read_bytes(path), folder.name.rpartition("-")[0], axes)
    except InputError as error:
        raise InputError(f"{path}: {error}; to start that run again, delete it") from None


def check_budget(run: Path, checkpoint: Checkpoint, total_steps: int) -> None:
    """Raises `InputError` if the run has already taken more steps than this budget."""
    if (steps := checkpoint.record["steps"]) > total_steps:
        raise InputError(
            f"the run {run.name} has taken {steps:,} steps, and a budget cannot be less, as "
            f"{total_steps:,} is; raise total_steps, or {ELSEWHERE}"
        )


def agents_in(folder: Path) -> list[Path]:
    """Returns the agents at the top of a training folder, or those in one run's folder."""
    return [folder / name for name in AGENT_FILES if (folder / name).is_file()]


def has_trained(folder: TrainingFolder) -> bool:
    """Whether the folder holds anything that training has made, and so is one experiment's."""
    patterns = (*AGENT_FILES, *(f"*/{name}" for name in (CHECKPOINT, *AGENT_FILES)))
    return any(any(folder.path.glob(pattern)) for pattern in patterns)


def keep_agent_at_the_top(folder: TrainingFolder) -> None:
    """Makes sure that a run's agent can be copied to the top without the loss of another."""
    runs = [path for path in folder.path.iterdir() if path.is_dir()]
    at_the_top = agents_in(folder.path)
    if not at_the_top:
        return
    best = at_the_top[0]
    digest = digest_of(read_bytes(best))
    copies = (run / best.name for run in runs if (run / best.name).is_file())
    if any(digest_of(read_bytes(copy)) == digest for copy in copies):
        return
    checkpoints = [checkpoint for run in runs if (checkpoint := read_checkpoint(run))]
    if not checkpoints:
        raise InputError(
            f"{folder.path}: the run that made its {best.name} has been deleted, so it cannot go "
            f"on, and a new run would overwrite that agent; move it, or {ELSEWHERE}"
        )
    # A checkpoint that has no digest of its agent writes that agent again when it is opened.
    if all(checkpoint.agent_digest not in (digest, "") for checkpoint in checkpoints):
        set_agents_aside(folder.path)


def set_agents_aside(folder: Path) -> None:
    """Renames the agents in this folder to kept-1-policy.npz and so on."""
    agents = agents_in(folder)
    if not agents:
        return
    prefixes = (f"kept-{number}-" for number in itertools.count(1))
    prefix = next(option for option in prefixes if not any(folder.glob(f"{option}*")))
    for agent in agents:
        with writing(agent):
            agent.rename(folder / (prefix + agent.name))
    warn(f"{agents[0]} has no checkpoint to go on from, and is kept as {prefix}{agents[0].name}")


def trust_checkpoint(run: Path) -> None:
    """Remembers that this user trusts the pickles in this run's checkpoint, as it is now."""
    remember_trust(_checkpoint_with_path(run))


def is_checkpoint_trusted(run: Path) -> bool:
    """Whether this user has trusted the pickles in this run's checkpoint, as it is now."""
    return is_trusted(_checkpoint_with_path(run))


def _checkpoint_with_path(run: Path) -> bytes:
    """Returns the bytes that trust is tied to: the run's path, and its checkpoint's contents."""
    return os.fsencode(run.resolve()) + b"\0" + read_bytes(run / CHECKPOINT)


def trust_origin(folder: Path, origin: Origin) -> None:
    """Remembers that this user has trained the experiment in this folder."""
    if any(_code_named(origin)) or _import_paths_in(folder):
        remember_trust(_as_bytes(origin))  # The folder may be moved.
        remember_trust(_as_bytes(origin, folder))


def origin_to_play(policy_file: Path, *, trust: bool) -> Origin | None:
    """Returns what a policy's folder was made from, or None if it does not say.

    Args:
      policy_file: The policy's path.
      trust: Whether the folder may name code, though this user has not trained it.
    """
    if not (found := _folder_and_origin(policy_file)):
        return None
    folder, origin = found
    if trust:
        remember_trust(_as_bytes(origin, folder))
    elif not (is_trusted(_as_bytes(origin)) or is_trusted(_as_bytes(origin, folder))):
        for name in _code_named(origin):
            raise InputError(
                f"{folder / ABOUT}: you have not trained this experiment, and playing it runs the "
                f"code of {name!r:.80}; if you trust where it is from, add --trust"
            )
    return origin


def hide_untrusted_modules(path: Path) -> None:
    """Takes someone else's folder off `sys.path`, which has it if the command runs there.

    Libraries try to import optional packages, and would run any module of that name in the folder.
    """
    found = _folder_and_origin(path / ABOUT if path.is_dir() else path)
    if found and not is_trusted(_as_bytes(found[1], found[0])):
        hidden = _import_paths_in(found[0])
        sys.path[:] = [entry for entry in sys.path if entry not in hidden]


def _folder_and_origin(file: Path) -> tuple[Path, Origin] | None:
    """Returns the training folder that holds a file, at its top or in a run, with its origin."""
    for folder in file.absolute().parents[:2]:
        with located(about := folder / ABOUT):
            if about.exists() and (origin := origin_in(read_bytes(about))):
                return folder, Origin(*origin)
    return None


def _import_paths_in(folder: Path) -> list[str]:
    """Returns the entries of `sys.path` that lie in the folder.

    A virtual environment is left out, since the user has chosen to run that.
    """
    inside = (entry for entry in sys.path if Path(entry).resolve().is_relative_to(folder.resolve()))
    return [entry for entry in inside if not is_installed(entry)]


def _as_bytes(origin: Origin, folder: Path | None = None) -> bytes:
    """Returns the bytes that trust is tied to. Storing the origin as JSON does not change them."""
    stored = json.loads(json.dumps(origin.document, default=str))
    return json.dumps([stored, folder and os.path.realpath(folder)], sort_keys=True).encode()


def _code_named(origin: Origin) -> Iterator[str]:
    """Yields each value in the experiment that may make jaxcur import a module or call a function.

    Any "module:name" counts wherever it stands, so that a key that is added later is covered too.
    """
    for keys, text in _texts(origin.document, ()):
        if keys in (("final",), ("test",), ("tasks", "name"), ("agent", "device")):
            continue
        if any("wrappers" in key for key in keys):
            if {":", "."} & set(text) and not _LIBRARY_WRAPPER.fullmatch(text):
                yield text
        elif ":" in text and not (keys == ("tasks", "env") and _is_id_of_a_library(text)):
            yield text


def _texts(value: object, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yields each text in a document, with the keys that lead to it."""
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _texts(inner, (*keys, str(key)))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts(inner, keys)


def _is_id_of_a_library(env: str) -> bool:
    """Whether this "module:ID" only imports a package that the user has installed."""
    module = env.strip().rpartition(":")[0]
    spec = module.isidentifier() and importlib.machinery.PathFinder.find_spec(module)
    return bool(spec and spec.origin and is_installed(spec.origin))
