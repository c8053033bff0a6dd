"""The file from which a run under a teacher goes on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxcur.storage.archive import Archive, Arrays, read_archive

_FORMAT = 2
_HEADER = ("record", "log_entries", "next_update", "left_out", "is_last")


class Checkpoint(NamedTuple):
    """All but the arrays are in the order of `_HEADER`."""

    arrays: Arrays  # Named "teacher/..." and "learner/...".
    record: Mapping[str, Any]  # The evaluations so far, as JSON.
    log_entries: int  # Any later ones in the log are written again.
    next_update: int  # Of the teacher, in steps.
    left_out: Sequence[Sequence[int]]  # Of the family.
    is_last: bool = False  # Whether the run's policy was saved with it.

    def to_bytes(self) -> bytes:
        header = {
            "kind": "checkpoint",
            "format": _FORMAT,
            **dict(zip(_HEADER, self[1:], strict=True)),
        }
        return Archive(header, dict(self.arrays)).to_bytes(compress=False)

    @classmethod
    def from_bytes(cls, data: bytes, teacher: str, axes: Sequence[str]) -> "Checkpoint":
        """Takes the names of the run's teacher and of its family's axes."""
        header, arrays, _ = read_archive(data, "saved checkpoint", ["checkpoint"], _FORMAT)
        if header["format"] == 1:
            from jaxcur.storage.migrations import checkpoint_1

            arrays = checkpoint_1.upgraded(arrays, teacher, axes)
        return cls(arrays, *(header[name] for name in _HEADER))
