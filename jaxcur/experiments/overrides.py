"""Changes single keys of an experiment file's contents, by names such as "agent.hidden"."""

import copy
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from jaxcur.errors import InputError, located, unknown


def parsed_overrides(texts: Iterable[str]) -> dict[str, Any]:
    """Takes KEY=VALUE. A value is TOML, or else text, which then needs no quotes."""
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
    """A name that starts with none of the `top_keys`, or with "task", is of the final task."""
    result = copy.deepcopy(dict(document))
    for name, value in sorted(overrides.items(), key=lambda pair: pair[0] != "final"):
        with located(name):
            _put(*_owner(result, _parts(name), top_keys), value)
    return result


def _parts(name: str) -> list[str]:
    """Drops the quotes that a file needs. A dot in a name, as in body("a.b"), does not split."""
    return [part.strip("\"'") for part in re.split(r"\.(?![^(]*\))", name)]


def _put(table: dict[str, Any], path: list[str], value: Any) -> None:
    """A file may have several parts of the path in one quoted key, with other quotes and spaces."""
    keys = {_compared(_parts(key)): key for key in table if isinstance(key, str)}
    lengths = (length for length in range(len(path), 0, -1) if _compared(path[:length]) in keys)
    length = next(lengths, 1)
    key, rest = keys.get(_compared(path[:length]), path[0]), path[length:]
    if not rest:
        table[key] = value
    elif isinstance(inner := table.setdefault(key, {}), dict):
        _put(inner, rest, value)
    else:
        raise InputError(f"{key} is no table")


def _compared(parts: list[str]) -> tuple[str, ...]:
    return tuple(re.sub(r"[\"' ]", "", x) if x.endswith((")", "]")) else x for x in parts)


def _owner(document: Any, path: list[str], top_keys: Collection[str]) -> tuple[Any, list[str]]:
    rows, final = document.get("tasks"), document.get("final")
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return document, path  # The file's own check says what is wrong.
    by_name = {str(row.get("name")): row for row in rows}
    if path[0] == "tasks" and path[2:]:
        by_name = {str(index): row for index, row in enumerate(rows)} | by_name
        name, path = path[1], path[2:]
    elif path[0] in top_keys and not (path[0] == "max_steps" and len(rows) == 1):
        return document, path
    elif isinstance(final, str):
        name, path = final, path[1:] if path[0] == "task" and path[1:] else path
    else:
        raise InputError("with several final tasks, name one: tasks.NAME.KEY")
    if name not in by_name:
        raise unknown("task", name, by_name)
    return by_name[name], path
