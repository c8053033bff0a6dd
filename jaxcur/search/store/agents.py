"""Keeps the agents of expensive runs, so that a search that resumes need not train them again.

An agent can be any object, so it is pickled, and unpickling runs code. Each is therefore signed
with a secret of this user's, and one with another signature is never opened.
"""

from jaxcur.search.store.database import Database
from jaxcur.storage.pickles import SIGNATURE_BYTES, is_own, signature

_LARGEST = 500_000_000  # Well within SQLite's limit on a value.
_WHERE = "WHERE key = ? AND first_trial = ? AND trials = ?"


class AgentStore:
    """Keeps the agents of expensive runs, so that a search that resumes need not train them again.

    An agent can be any object, so it is pickled, and unpickling runs code. Each is therefore signed
    with a secret of this user's, and an agent with another signature is never opened.
    """

    def __init__(self, database: Database, capacity: int) -> None:
        self._database, self.capacity = database, capacity

    def put(self, key: bytes, trials: range, pickled: bytes, seconds: float) -> None:
        """Stores agents, and makes room by dropping those that save the least time per byte."""
        size = len(pickled) + SIGNATURE_BYTES
        place = key, trials.start, len(trials)
        if size > min(self.capacity, _LARGEST):
            return
        signed = signature(repr(place).encode() + pickled)
        if not signed:
            return
        row = *place, seconds, size, signed + pickled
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
        if not (row and isinstance(row[0], bytes)):
            return None
        signed, pickled = row[0][:SIGNATURE_BYTES], row[0][SIGNATURE_BYTES:]
        return pickled if is_own(repr(place).encode() + pickled, signed) else None
