"""Tells one experiment from another, for files that must outlive an upgrade or an edit to code.

The files that a task names, such as a model's XML, count by their contents.
"""

import contextlib
import functools
import hashlib
import os
import re
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from jaxcur.envs.built_in import BuiltInDomain, uses_mujoco
from jaxcur.envs.capabilities import PythonEnvironment
from jaxcur.envs.task import Task
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.interface import BaseLearner
from jaxcur.storage.fingerprint import Fingerprinter
from jaxcur.storage.libraries import is_installed, is_users
from jaxcur.storage.migrations.defaults import without_defaults
from jaxcur.storage.names import FIELDS_AS_GIVEN, stored_name
from jaxcur.storage.search_files import FILE_PART
from jaxcur.storage.training_folder import ABOUT
from jaxcur.storage.walker import survey
from jaxcur.validation import Schema

FileDigests = dict[str, str]  # By the name that the task gives each file.
OUTPUT = ""  # In place of the digest of a file that the environment writes, such as its log.

_FILE_NAME = re.compile(r".+\.\w+")
_KEY_OF_A_FOLDER = re.compile(r"dir|folder|path|root", re.IGNORECASE)
_MOST_STEPS_WATCHED = 1000

MODEL_SUFFIXES = (".xml", ".mjcf", ".urdf", ".sdf")
# Reading a larger folder, such as a data set of images, would delay every start by minutes.
_MOST_BYTES_READ_IN_A_FOLDER = 2**30
_ASSET_FOLDER_ATTRIBUTES = ("assetdir", "meshdir", "texturedir")  # Of MuJoCo's <compiler>.


class _ByName(Fingerprinter):
    """Code counts by its name alone, and a library not at all."""

    def digest(self, value: object) -> bytes:
        return super().digest(value.encode() if type(value) is str else value)

    def parts(self, value: Any) -> list[object]:
        if isinstance(value, type | types.FunctionType | types.ModuleType):
            stored = isinstance(value, type) and stored_name(value)
            return [stored or getattr(value, "__qualname__", value.__name__)]
        if isinstance(value, Schema):
            return [without_defaults(value)]
        if isinstance(value, dict):
            return ["dict", *sorted(map(self.digest, value.items()))]
        is_adapter = isinstance(value, BaseLearner) and hasattr(value, "learner")
        return [value.learner] if is_adapter else super().parts(value)


def identity(experiment: Experiment, *, with_lengths: bool = True) -> dict[str, str]:
    """Returns a digest of each part that a trial's result depends on, by the part's name."""

    def of_task(task: Task) -> tuple[object, ...]:
        length = (task.length, task.unit) if with_lengths else ()
        return task.domain, *length, task.until, task.max_steps, task.variables

    learner: Any = experiment.learner
    settings = getattr(learner, "settings", None)
    parts = {
        "seed": experiment.seed,
        "final task": experiment.finals,
        "total_steps": experiment.total_steps if with_lengths else None,
        "metrics": experiment.metrics,
        "learner": (type(learner), settings) if isinstance(settings, Schema) else learner,
        "agent": (experiment.agent.kind, experiment.agent, experiment.transfer),
        **{f"task {task.name!r}": of_task(task) for task in experiment.tasks},
    }
    return {name: digest_by_name(part) for name, part in parts.items()}


def digest_by_name(value: object) -> str:
    """Returns a short digest of a value, in which code counts by its name alone."""
    return _ByName(FIELDS_AS_GIVEN).digest(value).hex()[:16]


def file_digests(tasks: Iterable[Task]) -> dict[str, FileDigests]:
    """Returns the digests of the files that each task names, by the task's name."""
    by_task: dict[str, FileDigests] = {}
    known: dict[object, FileDigests] = {}  # The variants of a task mostly name the same files.
    for task in tasks:
        paths, own_models = _named_paths(task)
        key = frozenset(paths.items()), own_models
        if key not in known:
            known[key] = _digests(task, paths, own_models)
        by_task[task.name] = known[key]
    return by_task


def identity_with_files(experiment: Experiment) -> dict[str, str]:
    """Returns the experiment's `identity`, and a part for each file that its tasks read."""
    files = (
        pair for digests in file_digests(experiment.tasks).values() for pair in digests.items()
    )
    inputs = {FILE_PART + name: digest for name, digest in files if digest != OUTPUT}
    return identity(experiment) | inputs


def input_digests(files: FileDigests) -> list[str]:
    """Returns what the files add to a key, which does not depend on where they lie."""
    return [digest for digest in files.values() if digest != OUTPUT]


def _names_in_code(domain: object) -> tuple[set[str], set[Path]]:
    """Looks through all that a domain reaches: code, globals and registrations.

    Returns:
      Each text that looks like a file's name, and the folders of the user's code. Code often names
      a file that lies beside it.
    """
    kinds = (str, os.PathLike, types.FunctionType)
    names = set()
    code_folders = set()
    for value in survey(domain, kinds, fields=FIELDS_AS_GIVEN, skipped=(np.ndarray,)).found:
        if not isinstance(value, types.FunctionType):
            names.add(str(value))
        elif is_users(value.__globals__.get("__name__")):
            code_folders.add(Path(value.__globals__.get("__file__") or "").parent)
    return set(filter(_FILE_NAME.fullmatch, names)), code_folders


def _named_paths(task: Task) -> tuple[dict[str, Path], frozenset[str]]:
    """Returns the files and folders by their names, and the models that the task may load.

    Only the environment knows where it looks for those models.
    """
    domain = task.domain
    if getattr(domain, "cache_key", None) is not None:  # It stands for the whole domain.
        return {}, frozenset()
    if isinstance(domain, BuiltInDomain) and not task.libraries:
        return {}, frozenset()
    names, code_folders = _names_in_code(domain)
    paths = dict(_paths_in_keys("", _keys_of(domain)))
    for name in sorted(names - paths.keys()):
        places = (folder / os.path.expanduser(name) for folder in (Path(), *code_folders))
        if found := sorted(filter(os.path.isfile, places)):
            paths[name] = found[0]
    if not (uses_mujoco(task.domain) and isinstance(task.domain, PythonEnvironment)):
        return paths, frozenset()
    # A library's own model counts by the library's version, unless the user's code picks it.
    models = (name for name in names if name.lower().endswith(MODEL_SUFFIXES))
    return paths, frozenset([*models, *map(str, code_folders)])


def _keys_of(domain: Any) -> Mapping[str, Any]:
    if isinstance(domain, BuiltInDomain):
        keys = domain.own_keys()
        # An id is no file, but a function that makes the environment may hold arguments.
        return {k: v for k, v in keys.items() if not (k == "env" and isinstance(v, str))}
    if isinstance(domain, Mapping | str | os.PathLike | list | tuple):
        return {"": domain}
    return getattr(domain, "__dict__", {})


def _paths_in_keys(key: str, value: object, depth: int = 8) -> Iterator[tuple[str, Path]]:
    """Yields each text or path in a key's value that names a file or a folder with files."""
    if isinstance(value, str | os.PathLike):
        name = str(value)
        path = Path(os.path.expanduser(name))
        # A word such as mode="train" is not about a folder that happens to have that name.
        means_folder = not isinstance(value, str) or "/" in name or _KEY_OF_A_FOLDER.search(key)
        if os.path.isfile(path) or (means_folder and _is_data_folder(path)):
            yield name, path
    elif not depth:  # A table may contain itself.
        return
    elif isinstance(value, functools.partial):
        yield from _paths_in_keys(key, [*value.args, value.keywords], depth - 1)
    elif isinstance(value, Mapping):
        for inner_key, inner in value.items():
            yield from _paths_in_keys(str(inner_key), inner, depth - 1)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _paths_in_keys(key, inner, depth - 1)


def _is_data_folder(path: Path) -> bool:
    """The working directory holds much else than a task's data."""
    if not os.path.isdir(path) or Path.cwd().is_relative_to(path.resolve()):
        return False
    return any(files_in(path))


def _digests(task: Task, paths: Mapping[str, Path], own_models: frozenset[str]) -> FileDigests:
    """Returns the digests of a task's files, and of the files that its models include."""
    paths = dict(paths)
    if own_models and (model := _loaded_model(task)):
        is_named = any(Path(name).name == model.name for name in own_models)
        is_listed = any(model.resolve() == path.resolve() for path in paths.values())
        if (is_named or not is_installed(model)) and not is_listed:
            paths[model.name] = model
    outputs = _written_in_an_episode(task, paths)
    digests = {}
    for name, path in paths.items():
        if name in outputs:
            digests[name] = OUTPUT
            continue
        digests[name] = content_digest(path)
        for included in included_files(path):
            label = Path(name).parent / os.path.relpath(included, path.parent)
            digests[str(label)] = content_digest(included)
    return digests


def _loaded_model(task: Task) -> Path | None:
    """Returns a Gymnasium robot's XML file, unless each instance writes a temporary one."""
    paths = set()
    for _ in range(2):
        with contextlib.closing(task.domain.make_env()) as env:
            paths.add(str(getattr(env.unwrapped, "fullpath", "")))
    path = paths.pop()
    return Path(path) if os.path.isfile(path) and not paths else None


def _written_in_an_episode(task: Task, paths: Mapping[str, Path]) -> set[str]:
    """Returns the names of those `paths` that the environment writes to."""
    if not (paths and isinstance(task.domain, PythonEnvironment)):
        return set()
    before = {name: _write_times(path) for name, path in paths.items()}
    # This is the user's code. If it fails, training reports that with its place.
    with contextlib.suppress(Exception), contextlib.closing(task.domain.make_env()) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        for _ in range(min(task.max_steps, _MOST_STEPS_WATCHED)):
            *_, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated:
                break
        env.reset()
    return {name for name, path in paths.items() if _write_times(path) != before[name]}


def _write_times(path: Path) -> list[tuple[int, int]]:
    return [(status.st_mtime_ns, status.st_size) for status in map(os.stat, files_in(path))]


def content_digest(path: Path) -> str:
    """Returns a digest of a file's bytes, or of the names and bytes of the files in a folder.

    In a very large folder, each file counts by its name and size.
    """
    if not path.is_dir():
        return _file_digest(path)
    sizes = {file: file.stat().st_size for file in files_in(path)}
    is_read = sum(sizes.values()) <= _MOST_BYTES_READ_IN_A_FOLDER
    listing = [
        (file.relative_to(path).as_posix(), _file_digest(file) if is_read else size)
        for file, size in sizes.items()
    ]
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:32]


def files_in(path: Path) -> Iterator[Path]:
    """Yields a file itself, or a folder's files without hidden ones, caches and training runs."""
    if os.path.isfile(path):
        yield path
    for folder, subfolders, names in os.walk(path):
        if ABOUT in names:
            subfolders.clear()
            continue
        subfolders[:] = sorted(n for n in subfolders if not n.startswith((".", "__pycache__")))
        visible = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, visible)


def included_files(model: Path) -> list[Path]:
    """Returns the XML files, meshes and textures that an MJCF or URDF file refers to."""
    found = [model]
    folders = [model.parent]
    references = list[str]()
    for file in found:  # The list grows as included files are found.
        if file.suffix.lower() not in MODEL_SUFFIXES:
            continue
        folders.append(file.parent)
        for key, value in _xml_attributes(file):
            if key in _ASSET_FOLDER_ATTRIBUTES:
                folders.append(model.parent / value)
            elif key.startswith("file"):  # Also `filename`, and a cube map's `fileleft` and so on.
                references.append(value.removeprefix("package://").removeprefix("file://"))
        # A later file may name the folder that an earlier file's meshes are in.
        for folder in dict.fromkeys(folders):
            for reference in references:
                path = Path(os.path.normpath(folder / reference))
                if path not in found and os.path.isfile(path):
                    found.append(path)
    return found[1:]


def _xml_attributes(file: Path) -> list[tuple[str, str]]:
    try:
        return [pair for element in ElementTree.parse(file).iter() for pair in element.items()]
    except (OSError, ElementTree.ParseError):  # The environment says what is wrong with it.
        return []


def _file_digest(path: Path) -> str:
    try:
        if not path.stat().st_size:  # The kernel's files have no size, and change at each read.
            return "empty"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return "unreadable"
