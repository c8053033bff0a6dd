"""Checks the keys that a file passes on to someone else's constructor, against its signature."""

import contextlib
import difflib
import dis
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jaxcur.errors import InputError, warn

_NOT_NAMED = inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL


def _functions(constructor: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """A class that takes `**kwargs` is taken to pass them on to its bases."""
    if not isinstance(constructor, type):
        yield constructor
        return
    for base in constructor.__mro__:
        if inspect.isfunction(initializer := vars(base).get("__init__")):
            yield initializer
            if not _takes_any(initializer):
                return


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    with contextlib.suppress(TypeError, ValueError):  # Compiled code may have no signature.
        return inspect.signature(function).parameters
    return {"kwargs": inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)}


def _takes_any(function: Callable[..., Any]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in _parameters(function).values())


def _ignores_others(function: Callable[..., Any]) -> bool:
    """Whether it takes `**kwargs` and never reads them."""
    names = [p.name for p in _parameters(function).values() if p.kind is p.VAR_KEYWORD]
    if not (names and inspect.isfunction(function := inspect.unwrap(function))):
        return False
    read = repr([step.argval for step in dis.get_instructions(function)])
    return not re.search(f"'({names[0]}|locals)'", read)


def _spells(function: Callable[..., Any], key: str) -> bool:
    """Whether it may take this key out of its `**kwargs`."""
    return inspect.isfunction(function := inspect.unwrap(function)) and (
        key in function.__code__.co_consts
    )


def named_parameters(constructor: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    named: dict[str, inspect.Parameter] = {}
    for function in _functions(constructor):
        own = _parameters(function).items()
        named = {n: p for n, p in own if p.kind not in _NOT_NAMED and n != "self"} | named
    return named


def takes(constructor: Callable[..., Any], key: str) -> bool:
    return key in named_parameters(constructor) or any(map(_takes_any, _functions(constructor)))


def check_names(
    constructor: Callable[..., Any], given: Iterable[str], others: Iterable[str] = ()
) -> None:
    """Refuses a key that it would reject or ignore, and warns of a likely typo that it passes on.

    `others` are further keys that the user may have meant.
    """
    functions, named = list(_functions(constructor)), named_parameters(constructor)
    owner = getattr(getattr(constructor, "__self__", constructor), "__name__", "the function")
    for key in (key for key in given if key not in named):
        near = difflib.get_close_matches(key, {*named, *others} - {key}, n=1, cutoff=0.75)
        hint = f"; did you mean {near[0]!r}?" if near else ""
        if functions and not _takes_any(functions[-1]):
            hint = hint or f"; it takes {', '.join(named) or 'none'}"
            if not any(map(_takes_any, functions)):
                raise InputError(f"{owner} got an unexpected keyword argument {key!r}{hint}")
        if any(map(_ignores_others, functions)) and not any(_spells(f, key) for f in functions):
            raise InputError(f"{key!r} is no named parameter of {owner}, which ignores it{hint}")
        if near and near[0] in named and functions and _takes_any(functions[-1]):
            warn(f"{key!r} is no named parameter of {owner}, and may have no effect{hint}")


def converted(constructor: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Gives each value the type that its parameter's annotation or default calls for."""
    named = named_parameters(constructor)
    return {k: _converted(named[k], v) if k in named else v for k, v in given.items()}


def expected_types(parameter: inspect.Parameter) -> set[str]:
    """Returns the names of the types, without what they contain: list[int] is a list."""
    text = "" if parameter.annotation is parameter.empty else parameter.annotation
    text = text.__name__ if type(text) is type else str(text)
    text = re.sub(r"(typing\.)?(Optional|Union)\[", " ", text)
    while (shorter := re.sub(r"\[[^][]*\]", "", text)) != text:
        text = shorter
    names = {word.rpartition(".")[2].lower() for word in re.findall(r"[\w.]+", text)}
    if parameter.default is not parameter.empty:
        names.add(type(parameter.default).__name__.lower())
    return names - {"none", "nonetype"}


def _converted(parameter: inspect.Parameter, value: Any) -> Any:
    types = expected_types(parameter)
    if isinstance(value, str) and types & {"int", "float", "bool"} and not types & {"str", "any"}:
        if value.strip().lower() in ("true", "false") or _is_number(value):
            raise InputError(f"{parameter.name}: {value!r} is text; write it without the quotes")
    elif (
        isinstance(value, float) and value.is_integer() and "int" in types and "float" not in types
    ):
        return int(value)
    elif isinstance(value, list) and "tuple" in types and "list" not in types:
        return tuple(value)
    return value


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def with_entries(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A change such as "options.x" is to one entry of a table."""
    changed = dict(keys)
    for key, value in changes.items():
        table, _, name = key.partition(".")
        if name and not isinstance(changed.get(table, {}), Mapping):
            raise InputError(f"{key}: {table} is no table, so it has no entry {name!r}")
        changed[table] = {**changed.get(table, {}), name: value} if name else value
    return changed
