"""A digest of any value, the user's own code included."""

import dataclasses
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pydantic

from jaxcur.errors import InputError

# Libraries count by name alone: an upgrade must not discard weeks of results.
_LIBRARIES = {"jaxcur", "jax", "jaxlib", "numpy", "scipy", "chex", *sys.stdlib_module_names}


Fields = Mapping[type, Sequence[str]]  # The attributes that stand for an object of a class.


def fingerprint(value: object, fields: Fields) -> str:
    digest = hashlib.sha256()
    for token in _tokens(value, (), fields):
        digest.update(b"%d:%s" % (len(token), token))
    return digest.hexdigest()


def _tokens(value: Any, enclosing: tuple[int, ...], fields: Fields) -> Iterator[bytes]:
    if id(value) in enclosing:
        yield b"cycle"
    elif value is None or isinstance(value, bool | int | float | complex | str | bytes):
        yield repr(value.item() if isinstance(value, np.generic) else value).encode()
    elif isinstance(value, set | frozenset):
        yield from sorted(b"".join(_tokens(member, enclosing, fields)) for member in value)
    else:
        listed = fields.get(type(value))
        parts = [type(value), *(getattr(value, f) for f in listed)] if listed else _parts(value)
        yield b"(%d" % len(parts)
        for part in parts:
            yield from _tokens(part, (*enclosing, id(value)), fields)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return [jax.random.key_data(value)]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        return [
            array.dtype.str,
            array.shape,
            array.tolist() if array.dtype == object else array.tobytes(),
        ]
    if type(value) in (list, tuple):
        return list(value)
    if isinstance(value, dict | types.MappingProxyType):
        return list(value.items())
    if isinstance(value, pydantic.BaseModel):
        # Leaving out defaults lets a later release add a setting and keep the key.
        return sorted(value.model_dump(exclude_defaults=True).items())
    if isinstance(value, types.ModuleType | type | types.CodeType) or _wrapped(value):
        return _code_parts(value)
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, f.name) for f in dataclasses.fields(value))]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception as error:  # Any object can be here, with any complaint.
        raise InputError(
            f"store: cannot tell whether {value!r:.60} has changed ({error})"
        ) from None
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _wrapped(value: Any) -> list[Any]:
    """Returns the functions behind a decorated one, a method or a property."""
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if callable(value) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    return [value] if inspect.isroutine(value) else []


def _code_parts(value: Any) -> list[Any]:
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.ModuleType):
        file = getattr(value, "__file__", None)
        own = file and _is_users(value.__name__)
        return [Path(file or "").read_bytes() if own else value.__name__]
    if not isinstance(value, type) and _wrapped(value)[0] is not value:
        return _wrapped(value)
    if not _is_users(getattr(value, "__module__", None) or "builtins"):
        return [value.__qualname__]
    if isinstance(value, type):
        return [value.__qualname__, value.__bases__, _members(vars(value))]
    if not isinstance(value, types.FunctionType):
        return [value.__qualname__]
    used = {n: value.__globals__[n] for n in _names(value.__code__) if n in value.__globals__}
    closure = [cell.cell_contents for cell in value.__closure__ or ()]
    return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, used]


def _members(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what Python and decorators add to a class."""

    def written(name: str, member: Any) -> bool:
        generated = name.startswith(("__", "_abc_")) or inspect.ismemberdescriptor(member)
        return name in ("__init__", "__post_init__", "__call__") or not generated

    return {name: member for name, member in namespace.items() if written(name, member)}


def _names(code: types.CodeType) -> list[str]:
    inner = [_names(const) for const in code.co_consts if isinstance(const, types.CodeType)]
    return sorted({*code.co_names, *(name for names in inner for name in names)})


def _is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return module.partition(".")[0] not in _LIBRARIES and not installed
