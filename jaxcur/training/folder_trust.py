"""Decides whether the code that a training folder names or holds may run for this user."""

import importlib.machinery
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxcur.errors import InputError, located
from jaxcur.experiments.experiment import Origin
from jaxcur.files import read_bytes
from jaxcur.storage.libraries import is_installed
from jaxcur.storage.pickles import is_trusted, remember_trust
from jaxcur.storage.training_folder import ABOUT, origin_in
from jaxcur.training.folder import CHECKPOINT

_LIBRARY_WRAPPER = re.compile(r"(gymnasium|minigrid)\.wrappers[:.][A-Z]\w*")


def trust_checkpoint(run: Path) -> None:
    """Remembers that this user trusts the pickles in this run's checkpoint, as it is now."""
    remember_trust(_checkpoint_with_place(run))


def is_checkpoint_trusted(run: Path) -> bool:
    return is_trusted(_checkpoint_with_place(run))


def _checkpoint_with_place(run: Path) -> bytes:
    return os.fsencode(run.resolve()) + b"\0" + read_bytes(run / CHECKPOINT)


def trust_origin(folder: Path, origin: Origin) -> None:
    """Remembers that this user has trained the experiment in this folder."""
    if any(_code_named(origin)) or _import_paths_in(folder):
        remember_trust(_as_bytes(origin))  # The folder may be moved.
        remember_trust(_as_bytes(origin, folder))


def origin_to_play(policy_file: Path, *, trust: bool) -> Origin | None:
    """Returns what a policy's folder was made from, or None if it does not say.

    Args:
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
    """A policy lies in its training folder, or in a run's folder within that."""
    for folder in file.absolute().parents[:2]:
        with located(about := folder / ABOUT):
            if about.exists() and (origin := origin_in(read_bytes(about))):
                return folder, Origin(*origin)
    return None


def _import_paths_in(folder: Path) -> list[str]:
    """Leaves out a virtual environment, which the user has chosen to run."""
    inside = (entry for entry in sys.path if Path(entry).resolve().is_relative_to(folder.resolve()))
    return [entry for entry in inside if not is_installed(entry)]


def _as_bytes(origin: Origin, folder: Path | None = None) -> bytes:
    """Is the same before and after the origin has been stored as JSON."""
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
