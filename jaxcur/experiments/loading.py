"""Loads an experiment from a file, a bundled name or an environment's id.

Each source first becomes the contents of a file, in which overrides may change single keys.
"""

import contextlib
import copy
import functools
import importlib.util
import inspect
import io
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from jaxcur import limits
from jaxcur.arguments import check_names, converted
from jaxcur.envs.built_in import BuiltInDomain
from jaxcur.envs.domain_keys import domain_named
from jaxcur.envs.task import StepLimit, Task, TaskSettings
from jaxcur.errors import InputError, import_extra, import_named, located, unknown
from jaxcur.experiments.experiment import Experiment, Origin, check_fields
from jaxcur.experiments.names import BUNDLED, file_or_bundled
from jaxcur.experiments.settings import TABLES, ExperimentSettings, merged
from jaxcur.files import read_bytes
from jaxcur.learners.kinds import agent_settings
from jaxcur.validation import validated
from jaxcur.xla.device import is_accelerator

Factory = Callable[..., object]  # From a task's own keys to its domain.
Source = Experiment | str | os.PathLike[str]  # Or a file's path, or a bundled experiment's name.

# The budgets of an experiment that is made from an id.
_STEPS = 1_024_000
_STEPS_ON_MINIGRID = 10_000_000
_STEPS_OF_A_ROBOT_ON_A_CARD = 50_000_000
# The package of each domain that has ids, in the order in which they are searched.
_PACKAGES = {
    "minigrid": "minigrid",
    "gymnasium": "gymnasium",
    "gymnax": "gymnax",
    "brax": "brax",
    "jumanji": "jumanji",
    "craftax": "craftax",
    "xminigrid": "xminigrid",
    "playground": "mujoco_playground",
}
# What the ids of a package look like, so that it can be named where it is missing.
_LOOKS = {
    "minigrid": r"MiniGrid-.*",
    "gymnax": r".*-(MinAtar|bsuite|misc)",
    "craftax": r"Craftax-.*",
    "xminigrid": r"XLand-.*",
    "gymnasium": r"[\w.]+:.+|(BabyAI-|Fetch|PointMaze_|AntMaze_|Hand|Adroit|Franka).*-v\d+",
}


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
        task_keys = {key: value for key, value in row.items() if key in TaskSettings.model_fields}
        parameters = {key: value for key, value in row.items() if key not in task_keys}
        signature = inspect.signature(factory).parameters
        named = {
            k: p for k, p in signature.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        }
        if not any(p.kind is p.VAR_KEYWORD for p in signature.values()):
            for key in sorted(parameters.keys() - named.keys()):
                raise unknown("key", key, dict.fromkeys([*TaskSettings.model_fields, *named]))
        settings = validated(TaskSettings, {"max_steps": max_steps} | task_keys)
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


def parsed_overrides(texts: Iterable[str]) -> dict[str, Any]:
    """Reads texts of the form KEY=VALUE. A value is TOML, or else text that needs no quotes."""
    overrides = {}
    for text in texts:
        key, equals, value = map(str.strip, text.partition("="))
        if not (key and equals and value):
            raise InputError(f"{text!r} should be KEY=VALUE, such as agent.hidden=[256,256]")
        overrides[key] = _value(key, value)
    return overrides


def _value(key: str, text: str) -> Any:
    for spelling in (text, re.sub(r"(?i)\b(true|false)\b", lambda word: word[0].lower(), text)):
        try:
            return tomllib.loads(f"value = {spelling}")["value"]
        except tomllib.TOMLDecodeError:
            continue
    if re.fullmatch(r"-?\.\d+|-?\d+\.", text):
        return float(text)
    if text.startswith("[") and text.endswith("]") and not {*"[{"} & set(text[1:]):
        # A shell takes away the quotes around each word.
        return [_value(key, part.strip()) for part in text[1:-1].split(",") if part.strip()]
    if text.startswith(("[", "{")):
        raise InputError(f"{key}: {text!r} is no valid TOML; put quotes around it for the shell")
    return text


def overridden(
    document: Mapping[str, Any], overrides: Mapping[str, Any], top_keys: Collection[str]
) -> dict[str, Any]:
    """Returns a copy of a file's contents, with single keys changed.

    Args:
      document: The contents of an experiment file.
      overrides: The new values, by dotted names. A name that starts with "task", or with none of
        the `top_keys`, belongs to the final task.
      top_keys: The keys that the file may have at its top level.
    """
    result = copy.deepcopy(dict(document))
    for name, value in sorted(overrides.items(), key=lambda pair: pair[0] != "final"):
        with located(name):
            _put(*_owner(result, _parts(name), top_keys), value)
    return result


def _parts(name: str) -> list[str]:
    """Drops the quotes that a file needs. A dot in a name, as in body("a.b"), does not split."""
    return [part.strip("\"'") for part in re.split(r"\.(?![^(]*\))", name)]


def _put(table: dict[str, Any], path: list[str], value: Any) -> None:
    """Sets the value at a path. A file may spell several parts of the path as one quoted key."""
    keys = {_compared(_parts(key)): key for key in table if isinstance(key, str)}
    lengths = (length for length in range(len(path), 0, -1) if _compared(path[:length]) in keys)
    length = next(lengths, 1)
    key = keys.get(_compared(path[:length]), path[0])
    rest = path[length:]
    if not rest:
        table[key] = value
    elif isinstance(inner := table.setdefault(key, {}), dict):
        _put(inner, rest, value)
    else:
        raise InputError(f"{key} is not a table, so {'.'.join(rest)} cannot be set inside it")


def _compared(parts: list[str]) -> tuple[str, ...]:
    return tuple(re.sub(r"[\"' ]", "", x) if x.endswith((")", "]")) else x for x in parts)


def _owner(document: Any, path: list[str], top_keys: Collection[str]) -> tuple[Any, list[str]]:
    """Returns the table that a dotted name starts in, and the rest of the name."""
    rows = document.get("tasks")
    final = document.get("final")
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return document, path  # The file's own check says what is wrong.
    by_name = {str(row.get("name")): row for row in rows}
    if path[0] == "tasks" and path[2:]:
        by_name = {str(index): row for index, row in enumerate(rows)} | by_name
        name, path = path[1], path[2:]
    elif path[0] in top_keys and not (path[0] == "max_steps" and len(rows) == 1):
        return document, path
    elif isinstance(final, str):
        name = final
        path = path[1:] if path[0] == "task" and path[1:] else path
    else:
        raise InputError(
            "with several final tasks, it is unclear whose key this is; name the task, as in "
            f"tasks.NAME.{'.'.join(path)}"
        )
    if name not in by_name:
        raise unknown("task", name, by_name)
    return by_name[name], path


def document_for_id(source: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Returns the experiment file that an id stands for, or None if this is no id."""
    if not isinstance(source, str) or os.path.isfile(source) or source.endswith(".toml"):
        return None
    if source.strip().lower().replace("_", "-") in BUNDLED:
        return None
    domain, env = _found(source.strip())
    steps, name = _STEPS, env.rpartition(":")[2]
    if domain == "minigrid":
        from jaxcur.envs.minigrid.original import registered_id

        steps = _STEPS_ON_MINIGRID
        name = registered_id(env).removeprefix("MiniGrid-")
    if domain in ("brax", "playground") and is_accelerator():
        steps = _STEPS_OF_A_ROBOT_ON_A_CARD
    tables = {"agent": {"kind": "ppo"}, "tasks": [{"name": name, "env": env}]}
    return {"domain": domain, "final": name, "total_steps": steps, **tables}


def _found(typed: str) -> tuple[str, str]:
    """Returns the domain that has an environment's id, and the id as that domain spells it."""
    prefix, _, rest = typed.partition("/")
    if rest and prefix.lower() in _PACKAGES:
        return prefix.lower(), rest
    for domain, pattern in _LOOKS.items():
        if re.fullmatch(pattern, typed):
            return domain, typed
    known = list(BUNDLED)
    for domain in (name for name in _PACKAGES if importlib.util.find_spec(_PACKAGES[name])):
        ids = _ids(domain)
        if any(typed in (env_id, env_id.rpartition("-v")[0]) for env_id in ids):
            if typed in ids or domain in ("minigrid", "gymnasium"):  # These add a version later.
                return domain, typed
            return domain, max(env_id for env_id in ids if env_id.startswith(f"{typed}-v"))
        known += ids
    if re.fullmatch(r".+-v\d+", typed):
        import_extra("gymnasium", "gymnasium")
    error = str(unknown("experiment", typed, known))
    if "did you mean" not in error:
        error = (
            f"{unknown('experiment', typed, BUNDLED)}, or name an environment as module:ID or as "
            f"DOMAIN/ID, with one of {', '.join(_PACKAGES)}"
        )
    raise InputError(f"no such file, and {error}")


def _ids(domain: str) -> Collection[str]:
    """Returns the ids of a domain's environments, or none if its package is broken."""
    with contextlib.suppress(InputError):  # One that is broken must not hide the others.
        if domain == "minigrid":
            import_extra("minigrid", "minigrid")
            ids = (env_id for env_id in _ids("gymnasium") if env_id.startswith("MiniGrid-"))
            return [env_id.removeprefix("MiniGrid-") for env_id in ids]
        if domain == "gymnasium":
            return list(import_extra("gymnasium", "gymnasium").registry)
        if domain == "gymnax":
            return import_extra("gymnax", "gymnax").registered_envs
        owner: Any = domain_named(domain)
        return owner.__self__.ids()
    return ()
