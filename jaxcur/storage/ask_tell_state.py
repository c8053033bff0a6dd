"""The file in which `AskTell` keeps what it has been told: a header, and a line for each trial."""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxcur.errors import InputError, warn
from jaxcur.experiments.identity import differences
from jaxcur.files import writing

FORMAT = 2  # Format 1 records neither its experiment nor which jobs failed.
_KEYS = {"curriculum", "trial", "value", "steps"}


class StateFile:
    """Without a path, it keeps nothing."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        tasks: Sequence[str],
        identity: dict[str, str],
        *,
        reuse_prefixes: bool,
    ) -> None:
        self._path, self.format = None if path is None else Path(path), FORMAT
        self.records: list[dict[str, Any]] = []
        if not self._path:
            return
        header = {"format": FORMAT, "tasks": list(tasks), "experiment": identity}
        header |= {"reuse_prefixes": True} if reuse_prefixes else {}
        with writing(self._path):
            data = self._path.read_bytes() if self._path.exists() else b""
        # What follows the last line break was cut off by a crash.
        *lines, torn = data.split(b"\n")
        if lines or not b'{"format": '.startswith(torn[:11]):
            self._check(self._parsed(lines[0] if lines else b"", 1, {"format", "tasks"}), header)
            self.records = [self._parsed(line, n, _KEYS) for n, line in enumerate(lines[1:], 2)]
        if torn:
            with writing(self._path):
                os.truncate(self._path, len(data) - len(torn))
        if not lines:
            self.append(header)

    def _parsed(self, line: bytes, number: int, keys: set[str]) -> dict[str, Any]:
        # After a full disk, earlier releases wrote the next record behind the part of one.
        start = max(0, line.rfind(b'{"curriculum": '))
        with contextlib.suppress(ValueError):
            if isinstance(record := json.loads(line[start:]), dict) and keys <= record.keys():
                if start:
                    warn(
                        f"state {self._path}: line {number} has lost a value, which is asked again"
                    )
                return record
        raise InputError(f"state {self._path}: not a search's state, or line {number} is damaged")

    def _check(self, found: Mapping[str, Any], header: Mapping[str, Any]) -> None:
        self.format = found["format"]
        if self.format not in (1, FORMAT):
            raise InputError(f"state {self._path}: its format {self.format} needs a newer jaxcur")
        if found["tasks"] != header["tasks"]:
            raise InputError(
                f"state {self._path} is of a search with {found['tasks']!s:.80}, not "
                f"{header['tasks']!s:.80}"
            )
        if (reuses := found.get("reuse_prefixes", False)) != header.get("reuse_prefixes", False):
            raise InputError(f"state {self._path} is of a search with reuse_prefixes={reuses}")
        if self.format > 1 and (parts := differences(found["experiment"], header["experiment"])):
            raise InputError(
                f"state {self._path} is of another experiment, which differs in: {parts:.200}; "
                "name a new file"
            )

    def append(self, record: Mapping[str, object]) -> None:
        """Writes the whole line or none of it."""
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
