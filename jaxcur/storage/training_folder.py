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
    """In the order of `_KEYS`."""

    total_steps: int
    digests: Mapping[str, str]  # Of each part of the experiment that is no setting.
    settings: Mapping[str, Any]  # All of them, resolved, by names such as "agent.gamma".
    chosen: Sequence[str]  # The names of those that were given, and are no defaults.
    code: Mapping[str, Any]  # Digests of the user's own, for each part that may have any.
    task_keys: Mapping[str, Mapping[str, str]]  # A digest of each key, to name one that differs.
    files: Mapping[str, str] | None = None  # Digests of those that the tasks name, if recorded.
    origin: Sequence[Any] | None = None  # A name, a file's contents, and whether that is an id's.

    def to_text(self) -> str:
        return json.dumps(
            {"format": _FORMAT, **dict(zip(_KEYS, self, strict=True))}, indent=1, default=str
        )

    @classmethod
    def from_bytes(cls, data: bytes, asked: "FolderInfo") -> "FolderInfo":
        """`asked` is what would be written for the experiment that is about to run."""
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
