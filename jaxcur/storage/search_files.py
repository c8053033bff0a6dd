"""The files that a search saves besides its store: the state of an `AskTell`, and a table."""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxcur.errors import InputError, located
from jaxcur.files import read_bytes, write_bytes, writing
from jaxcur.storage.archive import Archive, check_format, read_archive
from jaxcur.storage.migrations import search_files

FILE_PART = "the file "  # The start of the name of a part that is a file which a task names.
_STATE_FORMAT = 2
_HEADER_START = b'{"format": '
_RECORD_KEYS = {"curriculum", "trial", "value", "steps"}

_TABLE_FORMAT = 2
_ARRAYS = ("summaries", "agent", "source_steps", "kept")
_OUTLINE = (
    "name",
    "sources",
    "final",
    "max_length",
    "trials",
    "seed",
    "transfer",
    "missing",
    "other_finals",
    "most_steps",
    "jumpstart_steps",
    "total_steps",
    "durations",
    "repeats",
    "mix",
)


class StateFile:
    """The trials that an `AskTell` has been told, as a header and one line of JSON for each.

    Args:
      path: The file, which is read if it exists. With None, nothing is kept.
      tasks: The names of the search's tasks.
      identity: A digest of each part of the experiment, by the part's name.
      reuse_prefixes: The search's setting of that name.

    Attributes:
      records: The trials that the file held when it was opened.

    Raises:
      InputError: If the file is damaged, or belongs to another search.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        tasks: Sequence[str],
        identity: dict[str, str],
        *,
        reuse_prefixes: bool,
    ) -> None:
        self._path = None if path is None else Path(path)
        self.records: list[dict[str, Any]] = []
        if not self._path:
            return
        header = {"format": _STATE_FORMAT, "tasks": list(tasks), "experiment": identity}
        if reuse_prefixes:
            header["reuse_prefixes"] = True
        with writing(self._path), located(f"state {self._path}"):
            data = read_bytes(self._path) if self._path.exists() else b""
        # What follows the last line break was cut off by a crash.
        *lines, torn = data.split(b"\n")
        is_torn_header = not lines and _HEADER_START.startswith(torn[: len(_HEADER_START)])
        if not is_torn_header:
            found = self._parsed(lines[0] if lines else b"", 1, {"format", "tasks"})
            self._check(found, header)
            if is_old := found["format"] == 1:
                lines = [
                    json.dumps(header).encode(),
                    *search_files.state_from_1(lines[1:], self._path),
                ]
            self.records = [
                self._parsed(line, n, _RECORD_KEYS) for n, line in enumerate(lines[1:], 2)
            ]
            if is_old:
                write_bytes(self._path, b"".join(line + b"\n" for line in lines))
                return
        if torn:
            with writing(self._path):
                os.truncate(self._path, len(data) - len(torn))
        if not lines:
            self.append(header)

    def _parsed(self, line: bytes, number: int, keys: set[str]) -> dict[str, Any]:
        with contextlib.suppress(ValueError):
            if isinstance(record := json.loads(line), dict) and keys <= record.keys():
                return record
        raise InputError(f"state {self._path}: not a search's state, or line {number} is damaged")

    def _check(self, found: Mapping[str, Any], header: Mapping[str, Any]) -> None:
        with located(f"state {self._path}"):
            check_format(found["format"], _STATE_FORMAT)
        if found["tasks"] != header["tasks"]:
            raise InputError(
                f"state {self._path} is of a search with {found['tasks']!s:.80}, not "
                f"{header['tasks']!s:.80}"
            )
        if (reuses := found.get("reuse_prefixes", False)) != header.get("reuse_prefixes", False):
            raise InputError(f"state {self._path} is of a search with reuse_prefixes={reuses}")
        before = found.get("experiment", header["experiment"])
        # A file counts only if the state has recorded it. Others may be the runs' own output.
        now = {
            name: digest
            for name, digest in header["experiment"].items()
            if name in before or not name.startswith(FILE_PART)
        }
        if parts := differences(before, now):
            raise InputError(
                f"state {self._path} is of another experiment, which differs in: {parts:.200}; "
                "name a new file"
            )

    def append(self, record: Mapping[str, object]) -> None:
        """Adds one line to the file. If writing fails, no part of the line is left."""
        if not self._path:
            return
        with writing(self._path):
            size = self._path.stat().st_size if self._path.exists() else 0
            try:
                with self._path.open("a", encoding="utf-8") as file:
                    file.write(json.dumps(record) + "\n")
            except OSError:
                with contextlib.suppress(OSError):
                    os.truncate(self._path, size)
                raise


def differences(first: dict[str, str], second: dict[str, str]) -> str:
    """Returns the names of the parts in which two experiments' identities differ."""
    return ", ".join(name for name in first | second if first.get(name) != second.get(name))


def outline_json(values: Sequence[Any]) -> dict[str, Any]:
    """Names the facts of an experiment, which come in the order of `_OUTLINE`."""
    return dict(zip(_OUTLINE, values, strict=True))


def outline_values(outline: Mapping[str, Any]) -> list[Any]:
    """Reverses `outline_json`, for an outline of any format."""
    values = map(search_files.outline_from_1(outline).__getitem__, _OUTLINE)
    return [tuple(value) if isinstance(value, list) else value for value in values]


def write_table(
    path: str | os.PathLike[str], outline: Sequence[Any], arrays: Sequence[np.ndarray]
) -> None:
    """Writes a table, given its facts and arrays in the orders of `_OUTLINE` and `_ARRAYS`."""
    header = {"format": _TABLE_FORMAT, "outline": outline_json(outline)}
    write_bytes(path, Archive(header, dict(zip(_ARRAYS, arrays, strict=True))).to_bytes())


def read_table(path: str | os.PathLike[str]) -> tuple[list[Any], list[np.ndarray]]:
    """Returns the outline and the arrays that `write_table` was given."""
    with located(path):
        header, arrays, _ = read_archive(
            read_bytes(path), "jaxcur store or table", [None], _TABLE_FORMAT
        )
    return outline_values(header["outline"]), [arrays[name] for name in _ARRAYS]
