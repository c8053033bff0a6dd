"""The file that says what a training folder was made from."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxcur.errors import InputError
from jaxcur.storage.archive import check_format

ABOUT = "training.json"
_FORMAT = 3
_KEYS = ("total_steps", "experiment", "settings", "chosen", "code", "task_keys", "files", "origin")


class FolderInfo(NamedTuple):
    """The contents of a folder's training.json. The fields are in the order of `_KEYS`.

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
            {"format": _FORMAT, **dict(zip(_KEYS, self, strict=True))}, indent=1, default=str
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
            check_format(fields["format"], _FORMAT)
            if fields["format"] == 1:
                from jaxcur.storage.migrations import training_folder_1

                fields = training_folder_1.upgraded(fields, asked)
            if fields["format"] <= 2:
                from jaxcur.storage.migrations import training_folder_2

                fields = training_folder_2.upgraded(fields)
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
        check_format(fields["format"], _FORMAT)
        origin = fields.get("origin")
        if origin is not None and list(map(type, origin)) != [str, dict, bool]:
            raise TypeError(origin)
        return origin
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError("it is damaged") from None
