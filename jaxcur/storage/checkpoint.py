"""The file from which a run under a teacher goes on."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxcur.storage.archive import Archive, Arrays, read_archive
from jaxcur.storage.signatures import is_own, signature

_FORMAT = 3
_HEADER = (
    "record",
    "log_entries",
    "left_out",
    "is_last",
    "agent_digest",
    "signature",
)


class Checkpoint(NamedTuple):
    """All but the arrays are in the order of `_HEADER`."""

    arrays: Arrays  # Named as in docs/reference/formats.md.
    record: Mapping[str, Any]  # The evaluations so far, as JSON.
    log_entries: int  # Any later ones in the log are written again.
    left_out: Sequence[Sequence[int]]  # Of the family.
    is_last: bool = False  # Whether the run had ended.
    agent_digest: str = ""  # Of the file of the best agent.
    signature: str = ""  # Of its pickles, and of that digest.

    def vouches_for(self, agent_file: bytes) -> bool:
        return self.agent_digest == digest_of(agent_file)

    def signed(self) -> "Checkpoint":
        own = signature(pickles) if (pickles := self._pickles()) else None
        return self._replace(signature=own.hex() if own else "")

    @property
    def is_safe(self) -> bool:
        """Whether it has no pickle but this user's own."""
        pickles = self._pickles()
        return not pickles or is_own(pickles, bytes.fromhex(self.signature))

    def _pickles(self) -> bytes:
        own = [
            f"{name} {digest_of(x.tobytes())}"
            for name, x in self.arrays.items()
            if name.endswith("/pickle")
        ]
        return "\n".join([*sorted(own), self.agent_digest]).encode() if own else b""

    def to_bytes(self) -> bytes:
        header = {
            "kind": "checkpoint",
            "format": _FORMAT,
            **dict(zip(_HEADER, self[1:], strict=True)),
        }
        return Archive(header, dict(self.arrays)).to_bytes(compress=False)

    @classmethod
    def from_bytes(cls, data: bytes, teacher: str, axes: Mapping[str, int]) -> "Checkpoint":
        """Takes the name of the run's teacher, and the size of each of its family's axes."""
        header, arrays, _ = read_archive(data, "saved checkpoint", ["checkpoint"], _FORMAT)
        if header["format"] == 1:
            from jaxcur.storage.migrations import checkpoint_1

            header, arrays = checkpoint_1.upgraded(header, arrays, teacher, axes)
        if header["format"] <= 2:
            from jaxcur.storage.migrations import checkpoint_2

            header, arrays = checkpoint_2.upgraded(header, arrays, teacher)
        return cls(arrays, *(header[name] for name in _HEADER))


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
