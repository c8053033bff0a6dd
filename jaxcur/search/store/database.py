"""Opens a store's file, and tells what is wrong with it.

Only SQLite may open the file: closing any other handle on it drops all of this process's locks.
"""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

from jaxcur.errors import InputError, TrainingError
from jaxcur.storage.store_format import APPLICATION_ID

# What SQLite answers when the file's content is at fault, rather than the disk or a lock.
_DAMAGE = ("CORRUPT", "NOTADB", "ERROR", "CONSTRAINT", "MISMATCH", "TOOBIG")


def connect(location: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        location, timeout=600, isolation_level=None, check_same_thread=False, uri=True
    )
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.execute("PRAGMA trusted_schema = OFF")
    return connection


def peek(path: Path) -> contextlib.closing[sqlite3.Connection]:
    """Opens any file without locking it or writing to it, even one that is cut short."""
    connection = connect(f"{path.absolute().as_uri()}?immutable=1")
    connection.execute("PRAGMA writable_schema = ON")
    return contextlib.closing(connection)


def is_store(path: Path) -> bool:
    try:
        with peek(path) as connection:
            return connection.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID
    except sqlite3.Error:
        return False


def require_store(path: Path, *, may_be_new: bool) -> None:
    if not path.exists():
        if not (may_be_new and path.parent.is_dir()):
            raise InputError(f"store {path}: no such {'folder' if may_be_new else 'file'}")
    elif not (path.is_file() and ((may_be_new and not path.stat().st_size) or is_store(path))):
        raise InputError(f"store {path}: this is not a jaxcur store, and it is left untouched")


class Database:
    """A connection that threads share. Without a path, its file is temporary."""

    def __init__(self, path: Path | None) -> None:
        self.path, self._lock = path, threading.RLock()
        try:
            self._connection = connect(path.absolute().as_uri() if path else "")
        except sqlite3.Error as error:
            raise InputError(f"store {path}: {error}") from None

    def close(self) -> None:
        self._connection.close()

    @contextlib.contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Yields the connection. Keep the block short, since other processes cannot write in it."""
        try:
            with self._lock, self._connection:
                self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield self._connection
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorname", "SQLITE_ERROR").split("_")[1] in _DAMAGE:
                raise self.damaged(f"{error!s:.80}") from None
            raise TrainingError(
                f"store {self.path or '(temporary)'}: {error}. What was saved is kept: remove the "
                "cause and run the same command again"
            ) from None

    def damaged(self, what: str) -> InputError:
        return InputError(
            f"store {self.path} is damaged ({what}); to keep what is sound, run: "
            f"jaxcur repair {self.path} --out=NEW_FILE"
        )

    def check_structure(self) -> None:
        """Runs SQLite's own check, since the rows' checksums cannot show that one is lost."""
        assert self.path
        with self.transaction() as connection:
            pages, size = (
                connection.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "page_size")
            )
            if self.path.stat().st_size < pages * size:
                raise self.damaged("it is cut short")
            (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise self.damaged(f"{verdict.splitlines()[-1]:.80}")

    def detach(self) -> None:
        """Goes on with a temporary copy, and leaves the file as it is."""
        copy = connect("")
        with self.transaction() as connection:
            connection.backup(copy)
        self._connection.close()
        self._connection = copy
