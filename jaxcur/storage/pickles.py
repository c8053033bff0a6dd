"""Pickles that know our classes by their stored names."""

import io
import pickle
from typing import Any

import cloudpickle

from jaxcur.storage.migrations import stored_agents
from jaxcur.storage.names import stored_class, stored_name


class _NamingPickler(cloudpickle.Pickler):
    def persistent_id(self, value: object) -> str | None:
        return stored_name(value) or None if isinstance(value, type) else None


class _NamingUnpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return stored_class(name)

    def find_class(self, module: str, name: str) -> Any:
        return stored_agents.class_at(module, name) or super().find_class(module, name)


def pickled(value: object) -> bytes:
    """Pickles a value so that it can be read even after jaxcur's classes have moved."""
    _NamingPickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def unpickled(data: bytes) -> Any:
    """Reads a pickle of this or an earlier release. Check its signature first: it can run code."""
    return _NamingUnpickler(io.BytesIO(data)).load()
