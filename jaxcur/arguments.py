"""Checks and converts the keys that a file passes on to someone else's constructor.

A value that is not valid TOML arrives as text, and Python would take any such text as true. So text
such as `no`, `None` or `1,5` is given its plain meaning, by the type of the parameter that gets it.
"""

import contextlib
import difflib
import dis
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from jaxcur.errors import InputError, warn

_TRUTH = {"yes": True, "y": True, "on": True, "no": False, "n": False, "off": False}
NOTHING = ("none", "null", "nil")
_NUMBERS_WITH_COMMAS = re.compile(r"\(?-?[\d.]+(\s*,\s*-?[\d.]+)+\)?")
_SCALARS = {"bool", "int", "float"}
_SEQUENCES = {"list", "tuple", "sequence", "iterable", "set", "ndarray", "array", "arraylike"}
_TABLES = {"dict", "mapping"}

_NOT_NAMED = inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL


class KeyType(NamedTuple):
    """What is known of the values that a key takes.

    Attributes:
      names: The names of their types in lower case, with "none" for None. Empty if unknown.
      is_declared: Whether an annotation says so. A default only suggests a type.
      example: The default or the present value, whose entries suggest the types of entries.
      entries: The names of the types that an annotation gives to the entries of a list or a table.
    """

    names: frozenset[str] = frozenset()
    is_declared: bool = False
    example: Any = None
    entries: frozenset[str] = frozenset()

    @classmethod
    def like(cls, example: Any) -> "KeyType":
        """Returns the type of a key that has this value. An array counts as a list."""
        if hasattr(example, "tolist") and not isinstance(example, type):
            example = example.tolist()
        name = "none" if example is None else type(example).__name__.lower()
        return cls(frozenset([name]), example=example)

    def of_entry(self, key: Any) -> "KeyType":
        """Returns the type of one entry, by its index in a list or its key in a table."""
        if self.entries:
            return KeyType(self.entries, is_declared=True)
        if isinstance(self.example, Mapping) and key in self.example:
            return KeyType.like(self.example[key])
        if isinstance(self.example, list | tuple) and self.example and isinstance(key, int):
            return KeyType.like(self.example[min(key, len(self.example) - 1)])
        return KeyType()


def plain_meaning(key: str, value: Any, kind: KeyType, reader: Callable[..., Any] | None) -> Any:
    """Returns the value with any text in it read as the key's type, or refuses it.

    Args:
      key: For messages.
      reader: The class or function that gets the value. It may give a word a meaning of its own.
    """
    if isinstance(value, str):
        return _of_text(key, value, kind, reader)
    if type(value) in (list, tuple):
        entries = [plain_meaning(key, x, kind.of_entry(i), reader) for i, x in enumerate(value)]
        originals = value
    elif type(value) is dict:
        entries = [
            plain_meaning(f"{key}.{k}", x, kind.of_entry(k), reader) for k, x in value.items()
        ]
        originals = value.values()
    else:
        return value
    if all(entry is original for entry, original in zip(entries, originals, strict=True)):
        return value
    return dict(zip(value, entries, strict=True)) if type(value) is dict else type(value)(entries)


def _of_text(key: str, text: str, kind: KeyType, reader: Callable[..., Any] | None) -> Any:
    word = text.strip().lower()
    types = kind.names - {"none"}
    takes_text = bool(types & {"str", "any", "object", "literal", "path", "pathlike"})
    if types & _SCALARS and not takes_text and (word in ("true", "false") or _is_number(word)):
        raise InputError(f"{key}: {text!r} is text; write it without the quotes")
    takes_no_text = bool(types) and types <= _SCALARS | _SEQUENCES | _TABLES
    is_doubtful = word in (*_TRUTH, *NOTHING) or _NUMBERS_WITH_COMMAS.fullmatch(word)
    # Text is a sequence of text, and a list or a table as a default rules out no file's name.
    may_be_meant = not types <= _SCALARS and (not kind.is_declared or "str" in kind.entries)
    if not is_doubtful and (may_be_meant or not takes_no_text):
        return text
    if not (takes_no_text and kind.is_declared) and _source_has_text(reader, text):
        return text
    if word in _TRUTH and "bool" in types:
        return _TRUTH[word]
    # In lower case, "none" is a common name of a mode.
    may_be_none = "none" in kind.names or not kind.names
    if word in NOTHING and may_be_none and (text == "None" or not takes_text):
        return None
    if takes_no_text:
        raise InputError(f"{key}: should be {_described(types)}, not {text!r:.60}")
    # Single letters are common names, as of the y axis.
    if not types and len(word) > 1:
        raise InputError(
            f"{key}: its type is unknown, so {text!r} would be passed on as text; write true, "
            "false, 1.5 or [1,5], or else annotate the parameter as str"
        )
    return text


def _described(types: frozenset[str]) -> str:
    kinds = {
        "true or false": {"bool"},
        "a number such as 1.5": {"float"},
        "a whole number": set() if "float" in types else {"int"},
        "a list such as [1,5]": _SEQUENCES,
        "a table": _TABLES,
    }
    return ", or ".join(description for description, names in kinds.items() if types & names)


def _source_has_text(reader: Callable[..., Any] | None, text: str) -> bool:
    """Whether the source of this class, of its bases or of this function has the text in quotes."""
    reader = getattr(reader, "func", reader)
    for definition in getattr(reader, "__mro__", [reader]):
        with contextlib.suppress(OSError, TypeError):  # It may have no source.
            source = inspect.getsource(definition)
            if f'"{text}"' in source or f"'{text}'" in source:
                return True
    return False


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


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


def _may_read(function: Callable[..., Any], key: str) -> bool:
    """Whether it may take this key out of its `**kwargs`."""
    return inspect.isfunction(function := inspect.unwrap(function)) and (
        key in function.__code__.co_consts
    )


def named_parameters(constructor: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Returns the parameters that a function or class takes by name, including its bases'."""
    named: dict[str, inspect.Parameter] = {}
    for function in _functions(constructor):
        parameters = _parameters(function).items()
        named = {n: p for n, p in parameters if p.kind not in _NOT_NAMED and n != "self"} | named
    return named


def takes(constructor: Callable[..., Any], key: str) -> bool:
    """Whether a function or class accepts this keyword, by name or through `**kwargs`."""
    return key in named_parameters(constructor) or any(map(_takes_any, _functions(constructor)))


def check_names(
    constructor: Callable[..., Any], names: Iterable[str], others: Iterable[str] = ()
) -> None:
    """Checks the names of keyword arguments before they are passed to a function or class.

    A likely misspelling that `**kwargs` would accept gets a warning.

    Args:
      constructor: The function or class.
      names: The names of the arguments.
      others: Further keys that the user may have meant, for the suggestion.

    Raises:
      InputError: If the constructor would reject or ignore one of the arguments.
    """
    functions = list(_functions(constructor))
    named = named_parameters(constructor)
    owner = getattr(getattr(constructor, "__self__", constructor), "__name__", "the function")
    for key in (key for key in names if key not in named):
        near = difflib.get_close_matches(key, {*named, *others} - {key}, n=1, cutoff=0.75)
        hint = f"; did you mean {near[0]!r}?" if near else ""
        if functions and not _takes_any(functions[-1]):
            hint = hint or f"; it takes {', '.join(named) or 'none'}"
            if not any(map(_takes_any, functions)):
                raise InputError(f"{owner} got an unexpected keyword argument {key!r}{hint}")
        if any(map(_ignores_others, functions)) and not any(_may_read(f, key) for f in functions):
            raise InputError(f"{key!r} is no named parameter of {owner}, which ignores it{hint}")
        if near and near[0] in named and functions and _takes_any(functions[-1]):
            warn(f"{key!r} is no named parameter of {owner}, and may have no effect{hint}")


def converted(constructor: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Gives each value the type that its parameter's annotation or default calls for."""
    named = named_parameters(constructor)
    meant = with_plain_meanings(constructor, arguments)
    return {k: _converted(named[k], v) if k in named else v for k, v in meant.items()}


def with_plain_meanings(
    constructor: Callable[..., Any], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Reads text such as "no" or "None" by its parameter's type, and leaves other values alone."""
    named = named_parameters(constructor)
    kinds = {key: _key_type(named[key]) if key in named else KeyType() for key in arguments}
    return {key: plain_meaning(key, arguments[key], kinds[key], constructor) for key in arguments}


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
            raise InputError(
                f"{key}: {table} is not a table, so it has no entry {name!r}; give {table} a value "
                "as a whole"
            )
        changed[table] = {**changed.get(table, {}), name: value} if name else value
    return changed
