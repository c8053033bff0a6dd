"""The file of a saved table, and what it and a store say of their experiment."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcur.errors import located
from jaxcur.files import read_bytes, write_bytes
from jaxcur.storage.archive import Archive, read_archive
from jaxcur.storage.migrations import table_1

_FORMAT = 2
_ARRAYS = ("summaries", "agent", "source_steps", "kept")
_OUTLINE = (
    "name",
    "sources",
    "final",
    "max_length",
    "trials",
    "seed",
    "transfer",
    "missing",
    "other_finals",
    "most_steps",
    "jumpstart_steps",
    "total_steps",
    "durations",
    "repeats",
    "mix",
)


def outline_json(values: Sequence[Any]) -> dict[str, Any]:
    """Names the facts of an experiment, which come in the order of `_OUTLINE`."""
    return dict(zip(_OUTLINE, values, strict=True))


def outline_values(outline: Mapping[str, Any]) -> list[Any]:
    """Reverses `outline_json`, for an outline of any format."""
    values = map(table_1.upgraded(outline).__getitem__, _OUTLINE)
    return [tuple(value) if isinstance(value, list) else value for value in values]


def write_table(
    path: str | os.PathLike[str], outline: Sequence[Any], arrays: Sequence[np.ndarray]
) -> None:
    """Writes a table, given its facts and arrays in the orders of `_OUTLINE` and `_ARRAYS`."""
    header = {"format": _FORMAT, "outline": outline_json(outline)}
    write_bytes(path, Archive(header, dict(zip(_ARRAYS, arrays, strict=True))).to_bytes())


def read_table(path: str | os.PathLike[str]) -> tuple[list[Any], list[np.ndarray]]:
    """Returns the outline and the arrays that `write_table` was given."""
    with located(path):
        header, arrays, _ = read_archive(read_bytes(path), "jaxcur store or table", [None], _FORMAT)
    return outline_values(header["outline"]), [arrays[name] for name in _ARRAYS]
