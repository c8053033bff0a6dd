"""Pickles, and which stored code this user may run.

A pickle knows jaxcur's classes by their stored names. Opening one can run code, so it has to carry
this user's signature, or else be trusted by them.
"""

import contextlib
import hashlib
import hmac
import io
import os
import pickle
import secrets
from pathlib import Path
from typing import Any

import cloudpickle
import platformdirs

from jaxcur.errors import warn
from jaxcur.storage.migrations import stored_agents
from jaxcur.storage.names import stored_class, stored_name

SIGNATURE_BYTES = 32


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


def signature(data: bytes) -> bytes | None:
    """Signs the data with this user's secret. Returns None if no secret can be stored."""
    secret = _secret(create=True)
    return secret and hmac.digest(secret, data, "sha256")


def is_own(data: bytes, signed: bytes) -> bool:
    """Whether `signed` is this user's signature of the data."""
    secret = _secret(create=False)
    return bool(secret and hmac.compare_digest(signed, hmac.digest(secret, data, "sha256")))


def remember_trust(data: bytes) -> None:
    """Records that this user trusts the data, in their own state folder and not in a shared one."""
    path = _record_of_trust(data)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    except OSError as error:
        warn(f"--trust will be needed next time: {path.parent} cannot be written: {error.strerror}")


def is_trusted(data: bytes) -> bool:
    """Whether this user has passed `--trust` for exactly this data before."""
    return os.path.exists(_record_of_trust(data))


def _record_of_trust(data: bytes) -> Path:
    return Path(platformdirs.user_state_dir("jaxcur"), "trusted", hashlib.sha256(data).hexdigest())


def _secret(*, create: bool) -> bytes | None:
    """Returns this user's key for signatures, or None if there is none."""
    path = Path(platformdirs.user_state_dir("jaxcur"), "agents.key")
    try:
        if create and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with (
                contextlib.suppress(FileExistsError),
                open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
            ):
                file.write(secrets.token_bytes(SIGNATURE_BYTES))
        secret = path.read_bytes()
    except OSError as error:
        if create:
            warn(
                "pickled agents cannot be signed, and so will not be opened again: "
                f"{path} cannot be written: {error.strerror}"
            )
        return None
    return secret if len(secret) == SIGNATURE_BYTES else None
