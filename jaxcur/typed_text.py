"""Gives text such as `no`, `None` or `1,5` its plain meaning, by the type of the key that gets it.

A value that is no TOML arrives as text. Python would take any such text as true, without a word.
"""

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxcur.errors import InputError

_TRUTH = {"yes": True, "y": True, "on": True, "no": False, "n": False, "off": False}
NOTHING = ("none", "null", "nil")
_NUMBERS_WITH_COMMAS = re.compile(r"\(?-?[\d.]+(\s*,\s*-?[\d.]+)+\)?")
_SCALARS = {"bool", "int", "float"}
_SEQUENCES = {"list", "tuple", "sequence", "iterable", "set", "ndarray", "array", "arraylike"}
_TABLES = {"dict", "mapping"}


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
    word, types = text.strip().lower(), kind.names - {"none"}
    takes_text = bool(types & {"str", "any", "object", "literal", "path", "pathlike"})
    if types & _SCALARS and not takes_text and (word in ("true", "false") or _is_number(word)):
        raise InputError(f"{key}: {text!r} is text; write it without the quotes")
    takes_no_text = bool(types) and types <= _SCALARS | _SEQUENCES | _TABLES
    is_doubtful = word in (*_TRUTH, *NOTHING) or _NUMBERS_WITH_COMMAS.fullmatch(word)
    # Text is a sequence of text, and a list or a table as a default rules out no file's name.
    may_be_meant = not types <= _SCALARS and (not kind.is_declared or "str" in kind.entries)
    if not is_doubtful and (may_be_meant or not takes_no_text):
        return text
    if not (takes_no_text and kind.is_declared) and _spells(reader, text):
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


def _spells(reader: Callable[..., Any] | None, text: str) -> bool:
    """Whether the source of this class, of its bases or of this function has the text in quotes."""
    reader = getattr(reader, "func", reader)
    for each in getattr(reader, "__mro__", [reader]):
        with contextlib.suppress(OSError, TypeError):  # It may have no source.
            source = inspect.getsource(each)
            if f'"{text}"' in source or f"'{text}'" in source:
                return True
    return False


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
