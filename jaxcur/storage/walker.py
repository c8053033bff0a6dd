"""Takes any value apart, down to the user's code that it reaches and all that this code reads.

`survey` reports what it meets on such a walk. `fingerprint.py` hashes the same parts, so the order
and the nesting of the parts are fixed by the keys that are already stored.
"""

import contextlib
import dataclasses
import dis
import functools
import importlib
import inspect
import io
import os
import sys
import threading
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pydantic
from absl import flags

from jaxcur.storage import libraries
from jaxcur.storage.libraries import is_users, version
from jaxcur.storage.migrations.defaults import released_state, without_additions
from jaxcur.storage.names import KEY_FIELDS, stored_name

Fields = Mapping[str, Sequence[str]]  # The attributes that stand for an object, by its class.
Place = tuple[str, str]  # A module, and a dotted name in it.

PLAIN_TYPES = (type(None), bool, int, float, complex, bytes, range, type(...))
_STATELESS = (io.IOBase, type(threading.Lock()), type(threading.RLock()), threading.local)


@dataclasses.dataclass(frozen=True)
class _Lenient:
    """A library's own state, in which what cannot be read is taken to be a cache or the like."""

    value: object


class Walker:
    """Splits a value into its parts, and records what the user's code reads.

    A subclass visits the parts in turn. It may override the public methods to see less.

    Args:
      fields: For some of jaxcur's classes, the attributes that stand for an object.
      with_gymnax: Whether the text "Pendulum-v1" also stands for gymnax's environment of that id,
        if gymnax has been imported.

    Attributes:
      reached: Each name in a user's module or class that the code reads, with its value.
      environment: The environment variables that the code names.
      doubts: The objects that could not be read, and so may have changed unseen.
    """

    def __init__(self, fields: Fields = KEY_FIELDS, *, with_gymnax: bool = True) -> None:
        self.reached: dict[Place, object] = {}
        self.environment: dict[str, str] = {}
        self.doubts: list[str] = []
        self._fields = fields
        self._with_gymnax = with_gymnax
        self._is_lenient = False

    @contextlib.contextmanager
    def reading(self, value: object) -> Iterator[None]:
        """Encloses the visit to a value's parts, and turns any exception there into a doubt."""
        was_lenient = self._is_lenient
        self._is_lenient |= isinstance(value, _Lenient)
        try:
            yield
        except Exception as error:  # Any object can be here, with any complaint.
            if not was_lenient:
                self.doubts.append(f"a {type(value).__name__} ({error!s:.80})")
        self._is_lenient = was_lenient

    def is_leaf(self, value: object) -> bool:
        """Whether the value has no parts: a number, bytes, or text that is no registered id."""
        return type(value) in PLAIN_TYPES or (type(value) is str and not self.registered(value))

    def version_of(self, module: str | None) -> list[str]:
        """Returns what stands for a library's code."""
        return version(module)

    def registered(self, name: str) -> list[object]:
        """Returns the environments that a text stands for, if it is a registered id."""
        entries = libraries.entries_by_library(name, with_gymnax=self._with_gymnax)
        return [part for entry in entries.values() for part in entry]

    def flags_read(self, values: Mapping[str, object]) -> Mapping[str, object]:
        """Takes the absl flags that code may read, and returns the flags that count."""
        return values

    def set_parts(self, members: Iterable[object]) -> list[object]:
        """Returns what stands for the members of a set."""
        return list(members)

    def array_parts(self, array: Any) -> list[object]:
        """Returns what stands for a NumPy or JAX array, which by default is any objects in it."""
        is_of_objects = isinstance(array, np.ndarray) and array.dtype == object
        return [array.tolist()] if is_of_objects else []

    def parts(self, value: Any) -> list[object]:
        """Returns the values that together stand for this value."""
        if type(value) in (list, tuple):
            return [type(value).__name__, *value]
        if type(value) in (dict, types.MappingProxyType):
            return ["dict", *value.items()]
        if type(value) in (set, frozenset):
            return ["set", *self.set_parts(value)]
        if type(value) is str:
            return [value.encode(), *self.registered(value)]
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self.array_parts(value)
        if isinstance(value, _Lenient):
            return [value.value]
        if isinstance(value, types.ModuleType):
            return self.module_parts(value, [n for n in vars(value) if not n.startswith("__")])
        if isinstance(value, type):
            return self._class_parts(value)
        if isinstance(value, types.FunctionType):
            return self._function_parts(value)
        return wrapper_parts(value) or self._object_parts(value)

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
            return [self.flags_read(libraries.flag_values(value))]
        if isinstance(value, pydantic.BaseModel):
            return [kind, without_additions(kind, dict(value)), value.__pydantic_private__]
        if dataclasses.is_dataclass(value):
            public = [name for name in getattr(value, "__dict__", ()) if name[0] != "_"]
            names = *(field.name for field in dataclasses.fields(value)), *public
            attributes = {name: getattr(value, name, None) for name in names}
            return [kind, _uncached(kind, without_additions(kind, attributes))]
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return [reduced, self.version_of(getattr(value, "__module__", None) or kind.__module__)]
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        if len(parts) > 2:  # The third part is the object's state.
            parts[2] = released_state(kind, parts[2])
        return [kind, *(_uncached(kind, part) if type(part) is dict else part for part in parts)]

    def module_parts(self, module: types.ModuleType, names: Sequence[str]) -> list[object]:
        """Returns a library's version, or else a module's text and its members of these `names`.

        The text covers any member that code looks up by a computed name.
        """
        name = module.__name__
        if not is_users(name):
            return [name, self.version_of(name)]
        file = getattr(module, "__file__", None)
        text = Path(file).read_bytes() if file and os.path.isfile(file) else b""
        return [text, self.members(name, vars(module), names, inside=(module,))]

    def members(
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
                defined = libraries.flag_values(flags.FLAGS)
                member = self.flags_read({n: v for n, v in defined.items() if n in names})
            elif isinstance(member, types.ModuleType) and is_users(member.__name__):
                if member in inside:
                    continue
                deeper = self.members(member.__name__, vars(member), names, (*inside, member))
                member = self.module_parts(member, []), deeper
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
        module = function.__globals__.get("__name__")
        code = function.__code__
        if not is_users(module):
            # An optimizer's rate, or a decorator's argument, is in the closure.
            closure = [cell_contents(cell) for cell in function.__closure__ or ()]
            return [code.co_qualname, self.version_of(module), _Lenient(closure)]
        names = _names(code)
        if {"environ", "getenv"} & set(names):
            self.environment |= {name: os.environ[name] for name in names if name in os.environ}
        return [
            code,
            function.__defaults__,
            function.__kwdefaults__,
            self.closure(function),
            _Lenient(vars(function)),
            self.members(module or "", function.__globals__, names),
            [
                self.module_parts(imported, names)
                for imported in _imported(code, function.__globals__)
            ],
            {name: self.environment[name] for name in names if name in self.environment},
        ]

    def closure(self, function: types.FunctionType) -> list[object]:
        """Returns the variables that one of the user's functions holds."""
        return [cell_contents(cell) for cell in function.__closure__ or ()]


class Survey(NamedTuple):
    """What a value reaches.

    Attributes:
      found: The objects of the kinds that were asked for, in a repeatable order.
      reached: Each name in a user's module or class that the code reads, with its value.
      environment: The environment variables that the code names.
      packages: The libraries whose classes, functions or modules it uses.
      doubts: The objects that could not be read.
    """

    found: list[Any]
    reached: dict[Place, object]
    environment: dict[str, str]
    packages: set[str]
    doubts: list[str]


def survey(
    value: object,
    kinds: tuple[type, ...] = (),
    *,
    fields: Fields = KEY_FIELDS,
    skipped: tuple[type, ...] = (),
    with_gymnax: bool = True,
) -> Survey:
    """Walks through a value and all that its code can read.

    Args:
      value: Where the walk begins.
      kinds: The classes whose instances are collected.
      fields: As for `Walker`.
      skipped: The classes whose instances are not looked into.
      with_gymnax: As for `Walker`.
    """
    walker = _Surveyor(kinds, skipped, fields, with_gymnax)
    walker.visit(value)
    return Survey(
        found=list(walker.found.values()),
        reached=walker.reached,
        environment=walker.environment,
        packages=walker.packages,
        doubts=walker.doubts,
    )


class _Surveyor(Walker):
    def __init__(
        self, kinds: tuple[type, ...], skipped: tuple[type, ...], fields: Fields, with_gymnax: bool
    ) -> None:
        super().__init__(fields, with_gymnax=with_gymnax)
        self.found: dict[int, object] = {}
        self.packages: set[str] = set()
        self._kinds = kinds
        self._skipped = skipped
        self._seen: dict[int, object] = {}  # Holding each value keeps its id from being used again.

    def visit(self, value: object) -> None:
        if isinstance(value, self._kinds):
            self.found[id(value)] = value
        if isinstance(value, self._skipped) or self.is_leaf(value) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        with self.reading(value):
            for part in self.parts(value):
                self.visit(part)

    def version_of(self, module: str | None) -> list[str]:
        self.packages.add(str(module).partition(".")[0])
        return []


def wrapper_parts(value: Any) -> list[object]:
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
        inner = {name: member for name, member in attributes.items() if inspect.isfunction(member)}
        return [type(value), value.__wrapped__, inner]
    return []


def _written(name: str, member: object) -> bool:
    """Whether the class's author wrote this member, which Python or a decorator may have added."""
    if name.startswith("__"):
        return isinstance(member, types.FunctionType | classmethod | staticmethod | property)
    generated = inspect.ismemberdescriptor(member) or inspect.isgetsetdescriptor(member)
    return not (generated or name.startswith("_abc_"))


def _uncached(kind: type, state: Mapping[Any, object]) -> dict[object, object]:
    """Returns an object's attributes without the values of its cached properties."""

    def cached(name: object) -> bool:
        return isinstance(inspect.getattr_static(kind, str(name), None), functools.cached_property)

    return {name: value for name, value in state.items() if not cached(name)}


def cell_contents(cell: types.CellType) -> object:
    """Returns a variable of a closure, or None if it has no value yet."""
    with contextlib.suppress(ValueError):
        return cell.cell_contents
    return None


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _names(code: types.CodeType) -> list[str]:
    """Returns the names that code uses. A text constant may name a member, a flag or a variable."""
    words = {word for block in _nested(code) for word in (*block.co_names, *block.co_consts)}
    names = {part for word in words if isinstance(word, str) for part in word.split(".")}
    return sorted(name for name in names if name.isidentifier() and not name.startswith("__"))


def _imported(code: types.CodeType, namespace: Mapping[str, Any]) -> Iterator[types.ModuleType]:
    """Imports what the code imports when it runs."""
    for block in _nested(code):
        steps = [step for step in dis.get_instructions(block) if step.opname != "EXTENDED_ARG"]
        for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with contextlib.suppress(ImportError):
                    arguments = step.argval, namespace, None, wanted.argval or [], level.argval
                    yield importlib.__import__(*arguments)
