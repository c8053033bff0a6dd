"""A digest of any value, with the user's code that it reaches and all that this code reads."""

import contextlib
import dataclasses
import dis
import functools
import hashlib
import importlib
import inspect
import io
import os
import platform
import sys
import threading
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pydantic
from absl import flags

from jaxcur.storage import registries
from jaxcur.storage.libraries import is_users, version
from jaxcur.storage.migrations.defaults import without_additions
from jaxcur.storage.names import KEY_FIELDS, stored_name

Fields = Mapping[str, Sequence[str]]  # As `KEY_FIELDS`.
Place = tuple[str, str]  # A module, and a dotted name in it.

_PLAIN = (type(None), bool, int, float, complex, bytes, range, type(...))
_STATELESS = (io.IOBase, type(threading.Lock()), type(threading.RLock()), threading.local)


@dataclasses.dataclass(frozen=True)
class _Lenient:
    """A library's own state, in which what cannot be read is taken to be a cache or the like."""

    value: object


class Fingerprinter:
    """Digests values, and records what it reads on the way.

    Attributes:
      reached: Each name in a user's module or class that the code reads, with its value.
      environment: The environment variables that the code names.
      doubts: The objects that could not be read, and so may have changed unseen.
    """

    def __init__(self, fields: Fields = KEY_FIELDS) -> None:
        self.reached: dict[Place, object] = {}
        self.environment: dict[str, str] = {}
        self.doubts: list[str] = []
        self._fields, self._lenient = fields, False
        # Holding each value keeps its id from being used again.
        self._seen: dict[int, tuple[object, bytes]] = {}

    def digest(self, value: object) -> bytes:
        if type(value) in _PLAIN or (type(value) is str and not self.registered(value)):
            return _hash([value, b"bytes"] if isinstance(value, bytes) else [repr(value).encode()])
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"cycle"
            lenient = self._lenient
            self._lenient |= isinstance(value, _Lenient)
            try:
                self._seen[id(value)] = value, _hash(list(map(self.digest, self._parts(value))))
            except Exception as error:  # Any object can be here, with any complaint.
                self.doubts += [] if lenient else [f"a {type(value).__name__} ({error!s:.80})"]
            self._lenient = lenient
        return self._seen[id(value)][1]

    def version_of(self, module: str | None) -> list[str]:
        return version(module)

    def registered(self, name: str) -> list[object]:
        """Returns the environments that a text stands for, if it is a registered id."""
        return [part for entry in registries.entries_by_library(name).values() for part in entry]

    def flags_read(self, values: Mapping[str, object]) -> Mapping[str, object]:
        """Returns those that count, of the absl flags that code may read."""
        return values

    def _parts(self, value: Any) -> list[object]:
        if type(value) in (list, tuple):
            return [type(value).__name__, *value]
        if type(value) in (dict, types.MappingProxyType):
            return ["dict", *value.items()]
        if type(value) in (set, frozenset):
            return ["set", *sorted(map(self.digest, value))]
        if type(value) is str:
            return [value.encode(), *self.registered(value)]
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return _array_parts(value)
        if isinstance(value, _Lenient):
            return [value.value]
        if isinstance(value, types.ModuleType):
            return self._module_parts(value, [n for n in vars(value) if not n.startswith("__")])
        if isinstance(value, type):
            return self._class_parts(value)
        if isinstance(value, types.FunctionType):
            return self._function_parts(value)
        return _wrapper_parts(value) or self._object_parts(value)

    def _object_parts(self, value: Any) -> list[object]:
        kind = type(value)
        if inspect.getattr_static(value, "cache_key", None) is not None:
            declared = value.cache_key() if callable(value.cache_key) else value.cache_key
            if declared is not None:
                return [kind.__qualname__, declared]
        if (stored := stored_name(kind)) in self._fields:
            return [stored, *(getattr(value, name) for name in self._fields[stored])]
        if isinstance(value, _STATELESS):
            return [kind.__qualname__]
        if isinstance(value, flags.FlagHolder):
            return [value.value]
        if isinstance(value, flags.FlagValues):
            return [self.flags_read(registries.flag_values(value))]
        if isinstance(value, pydantic.BaseModel):
            return [kind, without_additions(kind, dict(value)), value.__pydantic_private__]
        if dataclasses.is_dataclass(value):
            public = [name for name in getattr(value, "__dict__", ()) if name[0] != "_"]
            names = *(field.name for field in dataclasses.fields(value)), *public
            own = {name: getattr(value, name, None) for name in names}
            return [kind, _uncached(kind, without_additions(kind, own))]
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return [reduced, self.version_of(getattr(value, "__module__", None) or kind.__module__)]
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        return [kind, *(_uncached(kind, part) if type(part) is dict else part for part in parts)]

    def _module_parts(self, module: types.ModuleType, names: Sequence[str]) -> list[object]:
        """Takes its text, for what is looked up by computed names, and the members named."""
        name = module.__name__
        if not is_users(name):
            return [name, self.version_of(name)]
        file = getattr(module, "__file__", None)
        text = Path(file).read_bytes() if file and os.path.isfile(file) else b""
        return [text, self._members(name, vars(module), names, inside=(module,))]

    def _members(
        self,
        module: str,
        namespace: Mapping[str, object],
        names: Sequence[str],
        inside: tuple[object, ...] = (),
    ) -> list[object]:
        """Returns what code with these names can read from a module's namespace."""
        parts: list[object] = []
        for name in filter(namespace.__contains__, names):
            member = self.reached[module, name] = namespace[name]
            if member is flags or member is flags.FLAGS or member is sys.modules["absl"]:
                defined = registries.flag_values(flags.FLAGS)
                member = self.flags_read({n: v for n, v in defined.items() if n in names})
            elif isinstance(member, types.ModuleType) and is_users(member.__name__):
                if member in inside:
                    continue
                deeper = self._members(member.__name__, vars(member), names, (*inside, member))
                member = self._module_parts(member, []), deeper
            parts.append((name, member))
        return parts

    def _class_parts(self, kind: type) -> list[object]:
        if not is_users(kind.__module__):
            return [stored_name(kind) or kind.__qualname__, self.version_of(kind.__module__)]
        members = {name: member for name, member in vars(kind).items() if _written(name, member)}
        for name, member in members.items():
            self.reached[kind.__module__, f"{kind.__qualname__}.{name}"] = member
        fields = kind.model_fields.items() if issubclass(kind, pydantic.BaseModel) else ()
        defaults = [(name, field.default, field.default_factory) for name, field in fields]
        return [kind.__qualname__, kind.__bases__, members, defaults]

    def _function_parts(self, function: types.FunctionType) -> list[object]:
        # `functools.wraps` copies `__module__`, so the globals tell whose code this is.
        module, code = function.__globals__.get("__name__"), function.__code__
        if not is_users(module):
            # An optimizer's rate, or a decorator's argument, is in the closure.
            closure = [_contents(cell) for cell in function.__closure__ or ()]
            return [code.co_qualname, self.version_of(module), _Lenient(closure)]
        names = _names(code)
        if {"environ", "getenv"} & set(names):
            self.environment |= {name: os.environ[name] for name in names if name in os.environ}
        return [
            code,
            function.__defaults__,
            function.__kwdefaults__,
            self._closure(function),
            _Lenient(vars(function)),
            self._members(module or "", function.__globals__, names),
            [self._module_parts(each, names) for each in _imported(code, function.__globals__)],
            {name: self.environment[name] for name in names if name in self.environment},
        ]

    def _closure(self, function: types.FunctionType) -> list[object]:
        """Returns the variables that one of the user's functions holds."""
        return [_contents(cell) for cell in function.__closure__ or ()]


class FingerprinterWithoutVersions(Fingerprinter):
    """Notes the libraries' versions and the bytecode apart, so that an upgrade can be told."""

    def __init__(self, fields: Fields) -> None:
        super().__init__(fields)
        self._versions: dict[str, list[str]] = {}
        self._bytecode: set[bytes] = set()

    def version_of(self, module: str | None) -> list[str]:
        if found := version(module):
            self._versions[str(module).partition(".")[0]] = found[:2]
        return []

    def digest(self, value: object) -> bytes:
        digest = super().digest(value)
        if isinstance(value, types.CodeType):
            self._bytecode.add(digest)
        return digest

    def summary(self, value: object) -> dict[str, Any]:
        """Returns the digests of a value and of its bytecode alone, and the versions, as JSON."""
        return {
            "whole": self.digest(value).hex(),
            "bytecode": self.digest(set(self._bytecode)).hex(),
            "python": ".".join(platform.python_version_tuple()[:2]),
            "libraries": dict(self._versions),
        }


class CodeFingerprinter(Fingerprinter):
    """Digests one function's or class's own code and defaults, and none of the data it reaches."""

    def digest(self, value: object) -> bytes:
        return super().digest(value.encode() if type(value) is str else value)

    def _parts(self, value: Any) -> list[object]:
        if type(value) in (tuple, frozenset):
            return super()._parts(value)
        if isinstance(value, type):
            return [field.default for field in getattr(value, "__pydantic_fields__", {}).values()]
        if isinstance(value, types.FunctionType):
            keywords = (value.__kwdefaults__ or {}).values()
            closure = map(_contents, value.__closure__ or ())
            return [value.__code__, value.__defaults__, *keywords, *closure]
        return _wrapper_parts(value)


def _hash(parts: Sequence[bytes]) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.digest()


def _array_parts(value: Any) -> list[object]:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return [str(value.dtype), jax.random.key_data(value)]
    array = np.asarray(value)
    content = array.tolist() if array.dtype == object else array.tobytes()
    return [str(array.dtype), array.shape, content]


def _wrapper_parts(value: Any) -> list[object]:
    """Returns what is behind code, a method, a property or a library's decorator."""
    if isinstance(value, types.CodeType):
        count = value.co_argcount + value.co_kwonlyargcount
        arguments = value.co_varnames[:count]
        return [value.co_code, value.co_consts, value.co_names, arguments, value.co_exceptiontable]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, classmethod | staticmethod):
        return [type(value), value.__func__]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    attributes = getattr(value, "__dict__", {}) if callable(value) else {}
    if "__wrapped__" in attributes and not is_users(type(value).__module__):
        inner = {name: each for name, each in attributes.items() if inspect.isfunction(each)}
        return [type(value), value.__wrapped__, inner]
    return []


def _written(name: str, member: object) -> bool:
    """Leaves out the data that Python and decorators add to a class."""
    if name.startswith("__"):
        return isinstance(member, types.FunctionType | classmethod | staticmethod | property)
    generated = inspect.ismemberdescriptor(member) or inspect.isgetsetdescriptor(member)
    return not (generated or name.startswith("_abc_"))


def _uncached(kind: type, state: Mapping[Any, object]) -> dict[object, object]:
    def cached(name: object) -> bool:
        return isinstance(inspect.getattr_static(kind, str(name), None), functools.cached_property)

    return {name: value for name, value in state.items() if not cached(name)}


def _contents(cell: types.CellType) -> object:
    with contextlib.suppress(ValueError):
        return cell.cell_contents
    return None


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _names(code: types.CodeType) -> list[str]:
    """With the text constants, which may name a member, a flag or an environment variable."""
    words = {word for each in _nested(code) for word in (*each.co_names, *each.co_consts)}
    names = {part for word in words if isinstance(word, str) for part in word.split(".")}
    return sorted(name for name in names if name.isidentifier() and not name.startswith("__"))


def _imported(code: types.CodeType, namespace: Mapping[str, Any]) -> Iterator[types.ModuleType]:
    """Imports what the code imports when it runs."""
    for each in _nested(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with contextlib.suppress(ImportError):
                    arguments = step.argval, namespace, None, wanted.argval or [], level.argval
                    yield importlib.__import__(*arguments)
