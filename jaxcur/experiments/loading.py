"""Reads experiment files."""

import copy
import functools
import inspect
import io
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from jaxcur import limits
from jaxcur.arguments import check_names, converted
from jaxcur.envs.built_in import BuiltInDomain
from jaxcur.envs.kinds import domain_named
from jaxcur.envs.task import StepLimit, Task, TaskSettings
from jaxcur.errors import InputError, import_named, located, unknown
from jaxcur.experiments.experiment import Experiment, Origin, check_fields
from jaxcur.experiments.ids import document_for_id
from jaxcur.experiments.names import BUNDLED, file_or_bundled
from jaxcur.experiments.overrides import overridden
from jaxcur.experiments.settings import TABLES, ExperimentSettings, merged
from jaxcur.files import read_bytes
from jaxcur.learners.kinds import agent_settings
from jaxcur.validation import validated

Factory = Callable[..., object]  # From a task's own keys to its domain.
Source = Experiment | str | os.PathLike[str]  # Or a file's path, or a bundled experiment's name.


class _File(ExperimentSettings):
    domain: str
    max_steps: StepLimit | None = None
    tasks: Annotated[list[dict[str, Any]], Field(min_length=1)]


def load_experiment(
    source: str | os.PathLike[str], *, overrides: Mapping[str, Any] | None = None, **changes: Any
) -> Experiment:
    """Loads an experiment from a TOML file, by a bundled name, or from an environment's id.

    Args:
      source: The path of an experiment file, the name of a bundled experiment such as
        "gridworld-12", or an environment's id such as "MiniGrid-DoorKey-8x8-v0". An id becomes an
        experiment in which PPO trains in that environment.
      overrides: Single keys to change in the file before its tasks are made, by dotted names such
        as "agent.hidden". A name that is no top-level key belongs to the final task.
      **changes: Other values for arguments of `Experiment`, such as `trials=3`. A dictionary for
        `agent`, `metrics` or `space` keeps the keys of that table that it does not name.

    Returns:
      The experiment, with all its tasks made and checked.

    Raises:
      InputError: If `source` names nothing, the file is no valid TOML, a key is unknown or wrong,
        or an environment's package is not installed. The message names the file and the key.
    """
    if document := document_for_id(source):
        return from_origin(Origin(document["final"], document, True), overrides, **changes)
    path = file_or_bundled(source, "experiment", BUNDLED, ".toml")
    with located(source):
        return from_origin(Origin(path.stem, _read(path), False), overrides, **changes)


def experiment_of(source: Source) -> Experiment:
    """Returns an `Experiment` as it is, and loads any other source."""
    return source if isinstance(source, Experiment) else load_experiment(source)


def from_origin(origin: Origin, overrides: Mapping[str, Any] | None, **changes: Any) -> Experiment:
    """Makes the experiment of a file's contents. The rest is as in `load_experiment`."""
    document = overridden(origin.document, overrides or {}, _File.model_fields)
    file = validated(_File, copy.deepcopy(document))
    limits.enforce(len(file.tasks), limits.TASKS, "tasks", "use fewer")
    factory = _factory(file.domain)
    total_steps = changes.get("total_steps") or file.total_steps
    for row in file.tasks:
        has_length = "steps" in row or "episodes" in row
        if total_steps and row.get("name") in file.final and not has_length:
            row["steps"] = total_steps
    tasks = [_task(row, i, factory, file.max_steps) for i, row in enumerate(file.tasks, 1)]
    settings = {key: getattr(file, key) for key in ExperimentSettings.model_fields}
    settings |= {"tasks": tasks, "name": origin.name}
    check_fields(changes)
    for name in TABLES:
        if isinstance(changes.get(name), Mapping):
            table = agent_settings(file.agent) if name == "agent" else settings[name]
            settings[name] = merged(table, changes.pop(name))
    if origin.is_id and file.domain == "minigrid":
        from jaxcur.experiments.minigrid_defaults import with_level_defaults

        settings = with_level_defaults(settings)
    loaded_from = None if "tasks" in changes else origin._replace(document=document)
    return Experiment(**settings | changes, loaded_from=loaded_from)


def _read(path: Path) -> dict[str, Any]:
    data = read_bytes(path, limits.FILE_BYTES, "use fewer or smaller maps")
    try:
        return tomllib.loads(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read())
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"line {line}: byte {error.start} is not UTF-8; save the file as UTF-8"
        ) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"not valid TOML: {error}") from None


def _factory(domain: str) -> Factory:
    if ":" not in domain:
        return domain_named(domain)
    factory = import_named("domain", domain)
    if not callable(factory):
        raise InputError(f"domain {domain!r} is not a class or function")
    return factory


def _task(row: dict[str, Any], number: int, factory: Factory, max_steps: int | None) -> Task:
    """Builds a task. Its keys that are not `TaskSettings` are the domain's parameters."""
    with located(f"task {row['name']!r}" if "name" in row else f"task number {number}"):
        own = {key: value for key, value in row.items() if key in TaskSettings.model_fields}
        parameters = {key: value for key, value in row.items() if key not in own}
        signature = inspect.signature(factory).parameters
        named = {
            k: p for k, p in signature.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        }
        if not any(p.kind is p.VAR_KEYWORD for p in signature.values()):
            for key in sorted(parameters.keys() - named.keys()):
                raise unknown("key", key, dict.fromkeys([*TaskSettings.model_fields, *named]))
        settings = validated(TaskSettings, {"max_steps": max_steps} | own)
        owner: Any = getattr(factory, "__self__", None)  # The class, if this is its `create`.
        is_built_in = isinstance(owner, type) and owner.__module__.startswith("jaxcur.")
        shared = owner.task_keys if is_built_in else ()
        parameters |= {key: value for key, value in settings if key in shared and value}
        for key, parameter in named.items():
            if parameter.default is parameter.empty and key not in parameters:
                raise InputError(f"the key {key!r} is missing")
        if not is_built_in:
            check_names(factory, parameters, TaskSettings.model_fields)
            parameters = converted(factory, parameters)
        try:
            domain = factory(**parameters)
        except (TypeError, ValueError) as error:
            raise InputError(str(error)) from None
    # A built-in domain can make its own variants.
    remakes = (settings.easier or settings.vary) and not isinstance(domain, BuiltInDomain)
    make = functools.partial(factory, **parameters) if remakes else None
    return Task(domain=domain, make=make, **dict(settings))
