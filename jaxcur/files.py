"""Reads and writes files, with errors that a user can act on. A file is written whole or not."""

import contextlib
import csv
import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jaxcur import limits
from jaxcur.errors import InputError, TrainingError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SMALL_FILE_BYTES = 2**26


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` if nothing fails."""
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)  # A pipe or a device cannot be replaced.
        return
    target = Path(path).resolve()
    if target.exists():
        target.open("r+b").close()  # A rename would get past its permissions.
    partial = target.with_name(f".partial-{secrets.token_hex(4)}{target.suffix}")
    try:
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns a failure to write into an `InputError`, or into a `TrainingError` on a full disk."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        kind = TrainingError if error.errno in _NO_ROOM else InputError
        raise kind(f"cannot write to {path}: {error.strerror}") from None


def write_text(path: Path, text: str) -> None:
    """Replaces a file with this text, in UTF-8."""
    with writing(path), replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_bytes(path: str | os.PathLike[str], data: bytes) -> None:
    """Replaces a file with these bytes."""
    with writing(path), replacing(path) as partial:
        partial.write_bytes(data)


def read_bytes(path: str | os.PathLike[str], limit: int | None = None, advice: str = "") -> bytes:
    """Reads a whole file, unless its size is over the limit or over the memory that is free.

    Args:
      limit: The most bytes that the file may have.
      advice: What the user can do about a file that is over the limit.
    """
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if limit is not None:
                limits.enforce(size, limit, "bytes", advice)
            check_memory_for(size)
            if limit is None or size:
                return file.read()
            data = file.read(limit + 1)  # A pipe or a device has no size, and may have no end.
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    limits.enforce(len(data), limit, "bytes or more", advice)
    return data


def check_memory_for(size: int) -> None:
    """Refuses to read a file that has this many bytes, if they do not fit in memory."""
    if size > _SMALL_FILE_BYTES:
        limits.how_many_fit({"check that it is the right file": size}, "reading it")


def output_folder(path: str | os.PathLike[str]) -> Path:
    """Makes a folder and proves that it can be written, before any work is done for it."""
    with writing(path):
        Path(path).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    return Path(path)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes a CSV file. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def cell(value: object) -> object:
        is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    with (
        writing(path),
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(map(cell, row) for row in rows)
