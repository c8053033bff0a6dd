"""Digests of any value, with the user's code that it reaches and all that this code reads."""

import hashlib
import platform
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from absl import flags

from jaxcur.storage import libraries
from jaxcur.storage.libraries import version
from jaxcur.storage.names import FIELDS_AS_GIVEN, KEY_FIELDS
from jaxcur.storage.walker import Fields, Walker, cell_contents, wrapper_parts

CodeDigests = Mapping[str, Any]  # What a training folder records of some code, as JSON.


class Fingerprinter(Walker):
    """Hashes the parts that a `Walker` finds. It remembers the digest of each object."""

    def __init__(self, fields: Fields = KEY_FIELDS, *, with_gymnax: bool = True) -> None:
        super().__init__(fields, with_gymnax=with_gymnax)
        # Holding each value keeps its id from being used again.
        self._seen: dict[int, tuple[object, bytes]] = {}

    def digest(self, value: object) -> bytes:
        """Returns 16 bytes that change when the value, or anything that it reaches, changes."""
        if self.is_leaf(value):
            return _hash([value, b"bytes"] if isinstance(value, bytes) else [repr(value).encode()])
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"cycle"
            with self.reading(value):
                self._seen[id(value)] = value, _hash(list(map(self.digest, self.parts(value))))
        return self._seen[id(value)][1]

    def set_parts(self, members: Iterable[object]) -> list[object]:
        return [*sorted(map(self.digest, members))]

    def array_parts(self, array: Any) -> list[object]:
        if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            return [str(array.dtype), jax.random.key_data(array)]
        array = np.asarray(array)
        content = array.tolist() if array.dtype == object else array.tobytes()
        return [str(array.dtype), array.shape, content]


def _hash(parts: Sequence[bytes]) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.digest()


def digest_of_code(value: object) -> bytes:
    """Digests one function's or class's own code and defaults, and none of the data it reaches."""
    return _OnlyCode().digest(value)


class _OnlyCode(Fingerprinter):
    def digest(self, value: object) -> bytes:
        return super().digest(value.encode() if type(value) is str else value)

    def parts(self, value: Any) -> list[object]:
        if type(value) in (tuple, frozenset):
            return super().parts(value)
        if isinstance(value, type):
            return [field.default for field in getattr(value, "__pydantic_fields__", {}).values()]
        if isinstance(value, types.FunctionType):
            keywords = (value.__kwdefaults__ or {}).values()
            closure = map(cell_contents, value.__closure__ or ())
            return [value.__code__, value.__defaults__, *keywords, *closure]
        return wrapper_parts(value)


def digest_of_data(value: object) -> bytes:
    """Digests a value without its functions, classes and modules, which take long to read."""
    return _OnlyData().digest(value)


class _OnlyData(Fingerprinter):
    def digest(self, value: object) -> bytes:
        is_code = isinstance(value, types.FunctionType | type | types.ModuleType)
        return b"code" if is_code else super().digest(value)


class FingerprinterWithoutVersions(Fingerprinter):
    """Notes the libraries' versions and the bytecode apart, so that an upgrade can be told."""

    def __init__(self, *, with_gymnax: bool = True) -> None:
        super().__init__(FIELDS_AS_GIVEN, with_gymnax=with_gymnax)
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


def code_digests(part: object) -> CodeDigests:
    """Returns what a training folder records of the user's code in an environment, say.

    jaxcur's own code counts by its settings alone.
    """
    walker = _FolderFingerprinter()
    whole = walker.summary(part)
    optional = {}
    values = walker.values()
    waiting = dict(walker.optional)
    while waiting:
        name, value = waiting.popitem()
        # A walker of its own makes the digest independent of what else has been imported.
        inner = _FolderFingerprinter()
        inner.optional[name] = value
        optional[name] = inner.summary(value)
        values |= inner.values()
        waiting |= {key: found for key, found in inner.optional.items() if key not in optional}
    return whole | {"optional": optional, "values": values}


class _FolderFingerprinter(FingerprinterWithoutVersions):
    """Sets apart what exists only once some module has been imported.

    Code names a registered id, a flag or a package's submodule by a word, which may as well mean
    something else. Such a thing is compared only if both programs have it.

    Attributes:
      optional: Those things, by a name for messages.
      closures: The variables that the user's functions hold, by their names.
    """

    def __init__(self) -> None:
        super().__init__()
        self.optional: dict[str, object] = {}
        self.closures: dict[str, object] = {}

    def registered(self, name: str) -> list[object]:
        for library, entry in libraries.entries_by_library(name).items():
            self.optional[f"{library}'s {name}"] = entry
        return []

    def flags_read(self, values: Mapping[str, object]) -> Mapping[str, object]:
        self.optional |= {f"--{name}": value for name, value in values.items()}
        return {}

    def members(
        self,
        module: str,
        namespace: Mapping[str, object],
        names: Sequence[str],
        inside: tuple[object, ...] = (),
    ) -> list[object]:
        own_names = []
        for name in names:
            member = namespace.get(name)
            if isinstance(member, types.ModuleType) and member.__name__ == f"{module}.{name}":
                self.optional[f"the module {member.__name__}"] = member
                # Each reader uses other members of it.
                for read in filter(vars(member).__contains__, names):
                    self.optional[f"{member.__name__}.{read}"] = vars(member)[read]
            else:
                own_names.append(name)
        return super().members(module, namespace, own_names, inside)

    def parts(self, value: Any) -> list[object]:
        if isinstance(value, types.ModuleType) and f"the module {value.__name__}" in self.optional:
            return self.module_parts(value, [])
        return super().parts(value)

    def closure(self, function: types.FunctionType) -> list[object]:
        values = super().closure(function)
        for name, value in zip(function.__code__.co_freevars, values, strict=True):
            self.closures[f"{name} in {function.__qualname__}"] = value
        return values

    def values(self) -> dict[str, str]:
        """Returns a digest of each thing that the code reads, so that a change can be named."""
        read = {f"{module}.{name}": value for (module, name), value in self.reached.items()}
        read |= self.closures | {f"${name}": value for name, value in self.environment.items()}
        digests = {}
        for name, value in read.items():
            # Code counts by its own text, or else every function that leads to a change is named.
            if isinstance(value, types.FunctionType):
                digests[name] = digest_of_code(value).hex()[:8]
            elif isinstance(value, types.ModuleType):
                text = self.digest(self.module_parts(value, []))
                digests[f"the module {value.__name__}"] = text.hex()[:8]
            elif not (isinstance(value, type) or value is flags.FLAGS):
                digests[name] = self.digest(value).hex()[:8]
        return digests
