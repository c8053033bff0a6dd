"""Keeps the agents of expensive runs, so that a search that resumes need not train them again.

An agent can be any object, so it is pickled, and unpickling runs code. Each is therefore signed
with a secret of this user's, and one with another signature is never opened.
"""

import contextlib
import hmac
import os
import secrets
from pathlib import Path

import platformdirs

from jaxcur.errors import warn
from jaxcur.search.store.database import Database

_SIGNATURE_BYTES = 32
_LARGEST = 500_000_000  # Well within SQLite's limit on a value.
_WHERE = "WHERE key = ? AND first_trial = ? AND trials = ?"


class AgentStore:
    def __init__(self, database: Database, capacity: int) -> None:
        self._database, self.capacity = database, capacity

    def put(self, key: bytes, trials: range, pickled: bytes, seconds: float) -> None:
        """Makes room by dropping the agents that save the least time for their size."""
        size = len(pickled) + _SIGNATURE_BYTES
        if size > min(self.capacity, _LARGEST) or not (secret := _secret(create=True)):
            return
        place = key, trials.start, len(trials)
        row = *place, seconds, size, _signature(secret, place, pickled) + pickled
        with self._database.transaction(write=True) as connection:
            connection.execute("INSERT OR REPLACE INTO agents VALUES (?, ?, ?, ?, ?, ?)", row)
            connection.execute(
                "DELETE FROM agents WHERE rowid IN (SELECT rowid FROM (SELECT rowid, sum(bytes) "
                "OVER (ORDER BY seconds / bytes DESC, rowid DESC) AS total FROM agents) "
                "WHERE total > ?)",
                [self.capacity],
            )

    def get(self, key: bytes, trials: range) -> bytes | None:
        """Returns what `put` was given, unless it is gone, damaged or someone else's."""
        place = key, trials.start, len(trials)
        with self._database.transaction() as connection:
            row = connection.execute(f"SELECT signed FROM agents {_WHERE}", place).fetchone()
        if not (row and isinstance(row[0], bytes) and (secret := _secret(create=False))):
            return None
        signature, pickled = row[0][:_SIGNATURE_BYTES], row[0][_SIGNATURE_BYTES:]
        genuine = hmac.compare_digest(signature, _signature(secret, place, pickled))
        return pickled if genuine else None


def _signature(secret: bytes, place: tuple[object, ...], pickled: bytes) -> bytes:
    return hmac.digest(secret, repr(place).encode() + pickled, "sha256")


def _secret(*, create: bool) -> bytes | None:
    path = Path(platformdirs.user_state_dir("jaxcur"), "agents.key")
    try:
        if create and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with (
                contextlib.suppress(FileExistsError),
                open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
            ):
                file.write(secrets.token_bytes(_SIGNATURE_BYTES))
        secret = path.read_bytes()
    except OSError as error:
        if create:
            warn(f"the store keeps no agents, because {path} cannot be written: {error.strerror}")
        return None
    return secret if len(secret) == _SIGNATURE_BYTES else None
