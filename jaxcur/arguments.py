"""Checks the keys that a file passes on to someone else's constructor, against its signature."""

import contextlib
import difflib
import dis
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jaxcur.errors import InputError, warn
from jaxcur.typed_text import KeyType, plain_meaning

_NOT_NAMED = inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL


def _functions(constructor: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """Yields each function that may read the arguments, since `**kwargs` may go on to a base."""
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
    """Returns the parameters that a function or class takes by name, including its bases'."""
    named: dict[str, inspect.Parameter] = {}
    for function in _functions(constructor):
        own = _parameters(function).items()
        named = {n: p for n, p in own if p.kind not in _NOT_NAMED and n != "self"} | named
    return named


def takes(constructor: Callable[..., Any], key: str) -> bool:
    """Whether a function or class accepts this keyword, by name or through `**kwargs`."""
    return key in named_parameters(constructor) or any(map(_takes_any, _functions(constructor)))


def check_names(
    constructor: Callable[..., Any], given: Iterable[str], others: Iterable[str] = ()
) -> None:
    """Checks the names of keyword arguments before they are passed to a function or class.

    A likely misspelling that `**kwargs` would accept gets a warning.

    Args:
      constructor: The function or class.
      given: The names of the arguments.
      others: Further keys that the user may have meant, for the suggestion.

    Raises:
      InputError: If the constructor would reject or ignore one of the arguments.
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
    meant = with_plain_meanings(constructor, given)
    return {k: _converted(named[k], v) if k in named else v for k, v in meant.items()}


def with_plain_meanings(
    constructor: Callable[..., Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Reads text such as "no" or "None" by its parameter's type, and leaves other values alone."""
    named = named_parameters(constructor)
    kinds = {key: _key_type(named[key]) if key in named else KeyType() for key in given}
    return {key: plain_meaning(key, given[key], kinds[key], constructor) for key in given}


def expected_types(parameter: inspect.Parameter) -> set[str]:
    """Returns the names of the types, without what they contain: list[int] is a list."""
    return set(_key_type(parameter).names - {"none"})


def _key_type(parameter: inspect.Parameter) -> KeyType:
    text = "" if parameter.annotation is parameter.empty else parameter.annotation
    text = text.__name__ if type(text) is type else str(text)
    text = re.sub(r"(typing\.)?Optional\[", " None ", text)
    outer = text = re.sub(r"(typing\.)?Union\[", " ", text)
    while (shorter := re.sub(r"\[[^][]*\]", "", outer)) != outer:
        outer = shorter
    declared = _type_names(outer)
    # A table's keys are no entries.
    inner = re.sub(r"(?i)(dict|mapping)\[\w+,", r"\1[", text).partition("[")[2].rpartition("]")[0]
    is_nested = "[" in inner or "literal" in declared
    entries = frozenset() if is_nested else _type_names(inner)
    if parameter.default is parameter.empty:
        return KeyType(declared, bool(declared), entries=entries)
    like = KeyType.like(parameter.default)
    return KeyType(declared | like.names, bool(declared), like.example, entries)


def _type_names(annotation: str) -> frozenset[str]:
    words = (word.rpartition(".")[2].lower() for word in re.findall(r"\w[\w.]*", annotation))
    return frozenset("none" if word == "nonetype" else word for word in words)


def _converted(parameter: inspect.Parameter, value: Any) -> Any:
    types = expected_types(parameter)
    if isinstance(value, float) and value.is_integer() and "int" in types and "float" not in types:
        return int(value)
    if isinstance(value, list) and "tuple" in types and "list" not in types:
        return tuple(value)
    return value


def with_entries(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `keys` with the changes. A name such as "options.x" changes one entry of a table."""
    changed = dict(keys)
    for key, value in changes.items():
        table, _, name = key.partition(".")
        if name and not isinstance(changed.get(table, {}), Mapping):
            raise InputError(f"{key}: {table} is no table, so it has no entry {name!r}")
        changed[table] = {**changed.get(table, {}), name: value} if name else value
    return changed
