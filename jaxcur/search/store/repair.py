"""Copies what is sound in a damaged store into a new one."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from jaxcur.errors import InputError
from jaxcur.files import replacing, writing
from jaxcur.search.store.blocks import is_intact
from jaxcur.search.store.database import Database, peek, require_store
from jaxcur.storage import store_format
from jaxcur.storage.migrations import stores
from jaxcur.storage.store_format import is_sound


def repair(store: str | os.PathLike[str], out: str | os.PathLike[str]) -> dict[str, int]:
    """Returns how many runs and curricula the new store has."""
    require_store(Path(store), may_be_new=False)
    if Path(out).exists():
        raise InputError(f"out: {out} exists; name a new file")
    with (
        writing(out),
        replacing(out) as partial,
        peek(Path(store)) as source,
        contextlib.closing(Database(partial)) as database,
        database.transaction(write=True) as target,
    ):
        version = store_format.version_of(source)
        tables = {1: stores.TABLES_OF_FORMAT_1, store_format.FORMAT: store_format.TABLES}.get(
            version
        )
        if not tables:
            raise InputError(f"store {store}: its format, {version}, is unknown")
        store_format.create(target, version, tables)
        for table in tables:
            for row in _readable(source, table):
                with contextlib.suppress(sqlite3.IntegrityError):
                    target.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)
        if version == 1:
            stores.upgrade_from_1(target)
        _drop_unsound(target)
        runs, unfiled, curricula = (
            target.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
            for table in ("runs", "unfiled_runs", "curricula")
        )
    return {"runs": runs + unfiled, "curricula": curricula}


def _readable(source: sqlite3.Connection, table: str) -> Iterator[list[object]]:
    """Skips rows that SQLite cannot read, in steps that grow."""
    last, leap = 0, 1
    while leap < 2**40:
        try:
            for number, *row in source.execute(
                f"SELECT rowid, * FROM {table} WHERE rowid > ?", [last]
            ):
                yield row
                last, leap = (number, 1) if last < number < 2**40 else (last, leap)
            return
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            last, leap = last + leap, 2 * leap


def _drop_unsound(target: sqlite3.Connection) -> None:
    target.create_function("is_sound", -1, lambda *row: is_sound(row))
    target.create_function("is_intact", 1, is_intact)
    for table in ("experiments", "runs", "unfiled_runs", "curricula"):
        columns = [row[1] for row in target.execute(f"PRAGMA table_info({table})")]
        sealed = ", ".join(columns[: columns.index("checksum") + 1])
        curve = "curve" if "curve" in columns else "NULL"
        target.execute(f"DELETE FROM {table} WHERE NOT (is_sound({sealed}) AND is_intact({curve}))")
    target.execute("DELETE FROM curricula WHERE experiment NOT IN (SELECT id FROM experiments)")
