"""A run's log, as JSON lines and for TensorBoard."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxcur.errors import import_extra
from jaxcur.files import write_bytes, writing


class Log:
    """Keeps the first `entries` of any log that is in the folder."""

    def __init__(self, folder: Path, entries: int, *, tensorboard: bool) -> None:
        self._path, self._writer = folder / "log.jsonl", None
        with writing(self._path):
            old = self._path.read_bytes() if self._path.exists() else b""
        kept = old.split(b"\n")[:-1][:entries]  # The last line is empty, or was cut short.
        write_bytes(self._path, b"".join(line + b"\n" for line in kept))
        if tensorboard:
            with writing(folder):
                for events in folder.glob("events.out.tfevents.*"):
                    events.unlink()
                self._writer = import_extra("tensorboard.summary", "tensorboard").Writer(
                    str(folder)
                )
            self._to_tensorboard(list(_readable(kept)))

    def add(self, entries: Sequence[dict[str, Any]]) -> None:
        with writing(self._path), self._path.open("a", encoding="utf-8") as file:
            file.writelines(f"{json.dumps(entry, allow_nan=False)}\n" for entry in entries)
        self._to_tensorboard(entries)

    def _to_tensorboard(self, entries: Sequence[dict[str, Any]]) -> None:
        if not self._writer:
            return
        for entry in entries:
            values = {
                k: v for k, v in entry.items() if k not in ("kind", "steps", "agent", "tasks")
            }
            scalars = {f"{entry['kind']}/{k}": v for k, v in values.items() if v is not None}
            scalars |= {f"episodes_in/{name}": n for name, n in entry.get("tasks", {}).items()}
            # Each agent of a race has charts of its own.
            suffix = f"/{entry['agent']}" if "agent" in entry else ""
            for tag, value in scalars.items():
                self._writer.add_scalar(tag + suffix, value, entry["steps"])

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def _readable(lines: Sequence[bytes]) -> Iterator[dict[str, Any]]:
    """A crash may have zeroed a line. Nothing depends on the log, so the rest is still of use."""
    for line in lines:
        with contextlib.suppress(ValueError):
            yield json.loads(line.decode())
