"""Reads experiment files."""

import functools
import inspect
import os
import pkgutil
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from jaxcur import limits
from jaxcur.arguments import check_names, converted
from jaxcur.envs.kinds import domain_named
from jaxcur.envs.task import StepLimit, Task, TaskSettings
from jaxcur.envs.traits import BuiltInDomain
from jaxcur.errors import InputError, located, unknown
from jaxcur.experiments.experiment import Experiment, check_changes
from jaxcur.experiments.names import BUNDLED, file_or_bundled, names_a_level
from jaxcur.experiments.settings import ExperimentSettings
from jaxcur.learners.kinds import agent_settings
from jaxcur.validation import validated

Factory = Callable[..., object]  # From a task's own keys to its domain.
Source = Experiment | str | os.PathLike[str]  # Or a file's path, or a bundled experiment's name.


class _File(ExperimentSettings):
    domain: str
    max_steps: StepLimit | None = None
    tasks: Annotated[list[dict[str, Any]], Field(min_length=1)]


def load_experiment(source: str | os.PathLike[str], **changes: Any) -> Experiment:
    """Loads a TOML file, or a bundled experiment by name. `changes` override its settings."""
    if names_a_level(source):
        from jaxcur.experiments.levels import level_experiment

        return level_experiment(str(source), **changes)
    path = file_or_bundled(source, "experiment", BUNDLED, ".toml")
    with located(source):
        file = validated(_File, _read(path))
        limits.enforce(len(file.tasks), limits.TASKS, "tasks", "use fewer")
        factory = _factory(file.domain)
        total, finals = changes.get("total_steps") or file.total_steps, file.final
        for row in file.tasks:
            is_open = row.get("name") in finals and not row.keys() & {"steps", "episodes"}
            row.update({"steps": total} if total and is_open else {})
        tasks = [_task(row, i, factory, file.max_steps) for i, row in enumerate(file.tasks, 1)]
        settings = {key: getattr(file, key) for key in ExperimentSettings.model_fields}
        replaced = {"agent": agent_settings(file.agent)} if "agent" in changes else {}
        check_changes(changes, {"metrics": file.metrics, "space": file.space, **replaced})
        return Experiment(**{"tasks": tasks, "name": path.stem, **settings, **changes})


def _read(path: Path) -> dict[str, Any]:
    try:
        limits.enforce(path.stat().st_size, limits.FILE_BYTES, "bytes", "use fewer or smaller maps")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"not valid TOML: {error}") from None


def _factory(domain: str) -> Factory:
    if ":" not in domain:
        return domain_named(domain)
    try:
        factory = pkgutil.resolve_name(domain.strip())
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"domain {domain!r} cannot be imported: {error!r}") from None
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
    remakes = settings.easier and not isinstance(domain, BuiltInDomain)
    make = functools.partial(factory, **parameters) if remakes else None
    return Task(domain=domain, make=make, **dict(settings))
