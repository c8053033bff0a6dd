"""The file from which a run under a teacher goes on. docs/teachers.md has its format."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.storage.archive import packed, unpacked, within
from jaxcur.tasks.family import Family
from jaxcur.teachers.history import History
from jaxcur.teachers.method import set_state
from jaxcur.training.record import RunRecord

_KIND, _FORMAT = "checkpoint", 1


class Checkpoint(NamedTuple):
    record: RunRecord
    log_entries: int  # Any later ones in the log are written again.
    next_update: int  # Of the teacher, in steps.
    left_out: Sequence[Sequence[int]]  # Of the family.
    arrays: Mapping[str, np.ndarray]  # The teacher's and the learner's.
    is_last: bool = False  # Whether the run's policy was saved with it.

    def to_bytes(self) -> bytes:
        header = self._asdict() | {"record": dataclasses.asdict(self.record)}
        arrays = header.pop("arrays")
        return packed(header | {"kind": _KIND, "format": _FORMAT}, arrays, compress=False)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Checkpoint":
        header, arrays = unpacked(data, _KIND, _FORMAT)
        header |= {"record": RunRecord.from_json(header["record"]), "arrays": arrays}
        return cls._make(header[name] for name in cls._fields)

    def history(self, family: Family) -> History:
        history = History(Family(family.axes, left_out=self.left_out))
        set_state(history, within("teacher/history/", self.arrays))
        return history
