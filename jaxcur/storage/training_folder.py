"""The file that says what a training folder was made from."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxcur.errors import InputError
from jaxcur.storage.archive import check_format

_FORMAT = 2
_KEYS = ("total_steps", "experiment", "settings", "chosen", "code", "origin")


class FolderInfo(NamedTuple):
    """In the order of `_KEYS`."""

    total_steps: int
    digests: Mapping[str, str]  # Of each part of the experiment that is no setting.
    settings: Mapping[str, Any]  # All of them, resolved, by names such as "agent.gamma".
    chosen: Sequence[str]  # The names of those that were given, and are no defaults.
    code: Mapping[str, Any]  # Digests of the user's own, for each part that may have any.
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
            total, digests, settings, chosen, code = (fields[key] for key in _KEYS[:-1])
            return cls(int(total), dict(digests), dict(settings), list(chosen), dict(code))
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError("it is damaged") from None


def origin_in(data: bytes) -> Sequence[Any] | None:
    try:
        fields = json.loads(data)
        check_format(fields["format"], _FORMAT)
        return fields.get("origin")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError("it is damaged") from None
