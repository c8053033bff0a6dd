"""The files of a training folder: what it was made from, and each run's checkpoint."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxcur.errors import InputError
from jaxcur.storage.archive import Archive, Arrays, check_format, read_archive
from jaxcur.storage.migrations import training_folders
from jaxcur.storage.pickles import is_own, signature

ABOUT = "training.json"
_FOLDER_FORMAT = 3
_FOLDER_KEYS = (
    "total_steps",
    "experiment",
    "settings",
    "chosen",
    "code",
    "task_keys",
    "files",
    "origin",
)

_CHECKPOINT_FORMAT = 3
_CHECKPOINT_KEYS = (
    "record",
    "log_entries",
    "left_out",
    "is_last",
    "agent_digest",
    "signature",
)


class FolderInfo(NamedTuple):
    """The contents of a folder's training.json. The fields are in the order of `_FOLDER_KEYS`.

    Attributes:
      total_steps: The budget of each run.
      digests: A digest of each part of the experiment that is not a setting.
      settings: Every setting, with defaults filled in, by names such as "agent.gamma".
      chosen: The names of the settings that the user gave.
      code: Digests of the user's code, for each part that may have any.
      task_keys: A digest of each key of each task, so that a message can name a changed key.
      files: Digests of the files that the tasks name, or None if an old folder recorded none.
      origin: The experiment's name, its file's contents, and whether those stand for an id.
    """

    total_steps: int
    digests: Mapping[str, str]
    settings: Mapping[str, Any]
    chosen: Sequence[str]
    code: Mapping[str, Any]
    task_keys: Mapping[str, Mapping[str, str]]
    files: Mapping[str, str] | None = None
    origin: Sequence[Any] | None = None

    def to_text(self) -> str:
        return json.dumps(
            {"format": _FOLDER_FORMAT, **dict(zip(_FOLDER_KEYS, self, strict=True))},
            indent=1,
            default=str,
        )

    @classmethod
    def from_bytes(cls, data: bytes, asked: "FolderInfo") -> "FolderInfo":
        """Reads a training.json of any format, without its origin.

        Args:
          data: The file's contents.
          asked: What would be written for the experiment that is about to run. It fills in what
            format 1 did not record.
        """
        try:
            fields = json.loads(data)
            check_format(fields["format"], _FOLDER_FORMAT)
            if fields["format"] == 1:
                fields = training_folders.folder_from_1(fields, asked)
            if fields["format"] <= 2:
                fields = training_folders.folder_from_2(fields)
            return cls(
                total_steps=int(fields["total_steps"]),
                digests=dict(fields["experiment"]),
                settings=dict(fields["settings"]),
                chosen=list(fields["chosen"]),
                code=dict(fields["code"]),
                task_keys=dict(fields["task_keys"]),
                files=None if fields["files"] is None else dict(fields["files"]),
            )
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError("it is damaged") from None


def origin_in(data: bytes) -> Sequence[Any] | None:
    """Returns the origin that a training.json records, or None if it has none."""
    try:
        fields = json.loads(data)
        check_format(fields["format"], _FOLDER_FORMAT)
        origin = fields.get("origin")
        if origin is not None and list(map(type, origin)) != [str, dict, bool]:
            raise TypeError(origin)
        return origin
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError("it is damaged") from None


class Checkpoint(NamedTuple):
    """A run's state. The fields after `arrays` are in the order of `_CHECKPOINT_KEYS`."""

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
            "format": _CHECKPOINT_FORMAT,
            **dict(zip(_CHECKPOINT_KEYS, self[1:], strict=True)),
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
        header, arrays, _ = read_archive(
            data, "saved checkpoint", ["checkpoint"], _CHECKPOINT_FORMAT
        )
        if header["format"] == 1:
            header, arrays = training_folders.checkpoint_from_1(header, arrays, teacher, axes)
        if header["format"] <= 2:
            header, arrays = training_folders.checkpoint_from_2(header, arrays, teacher)
        return cls(arrays, *(header[name] for name in _CHECKPOINT_KEYS))


def digest_of(data: bytes) -> str:
    """Returns the SHA-256 of the data, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()
