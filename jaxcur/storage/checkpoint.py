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
    """A run's state. The fields after `arrays` are in the order of `_HEADER`."""

    arrays: Arrays  # Named as in docs/reference/formats.md.
    record: Mapping[str, Any]  # The evaluations so far, as JSON.
    log_entries: int  # How many the log had. Any later entries are written again.
    left_out: Sequence[Sequence[int]]  # The places of the variants that have no levels.
    is_last: bool = False  # Whether the run had ended.
    agent_digest: str = ""  # The digest of the best agent's file.
    signature: str = ""  # It covers the pickles among the arrays, and `agent_digest`.

    def vouches_for(self, agent_file: bytes) -> bool:
        """Whether this is the file of the best agent that the checkpoint has recorded."""
        return self.agent_digest == digest_of(agent_file)

    def signed(self) -> "Checkpoint":
        """Returns the checkpoint with this user's signature, if it holds any pickles."""
        pickles = self._pickles()
        signed = signature(pickles) if pickles else None
        return self._replace(signature=signed.hex() if signed else "")

    @property
    def is_safe(self) -> bool:
        """Whether opening it runs no one else's code: this user has signed any pickles in it."""
        pickles = self._pickles()
        return not pickles or is_own(pickles, bytes.fromhex(self.signature))

    def _pickles(self) -> bytes:
        """Returns the text that is signed, which is empty if there are no pickles."""
        digests = [
            f"{name} {digest_of(x.tobytes())}"
            for name, x in self.arrays.items()
            if name.endswith("/pickle")
        ]
        return "\n".join([*sorted(digests), self.agent_digest]).encode() if digests else b""

    def to_bytes(self) -> bytes:
        header = {
            "kind": "checkpoint",
            "format": _FORMAT,
            **dict(zip(_HEADER, self[1:], strict=True)),
        }
        return Archive(header, dict(self.arrays)).to_bytes(compress=False)

    @classmethod
    def from_bytes(cls, data: bytes, teacher: str, axes: Mapping[str, int]) -> "Checkpoint":
        """Reads a checkpoint of any format.

        Args:
          data: The file's contents.
          teacher: The name of the run's teacher, which older formats did not record.
          axes: The size of each of the family's axes, likewise.
        """
        header, arrays, _ = read_archive(data, "saved checkpoint", ["checkpoint"], _FORMAT)
        if header["format"] == 1:
            from jaxcur.storage.migrations import checkpoint_1

            header, arrays = checkpoint_1.upgraded(header, arrays, teacher, axes)
        if header["format"] <= 2:
            from jaxcur.storage.migrations import checkpoint_2

            header, arrays = checkpoint_2.upgraded(header, arrays, teacher)
        return cls(arrays, *(header[name] for name in _HEADER))


def digest_of(data: bytes) -> str:
    """Returns the SHA-256 of the data, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()
