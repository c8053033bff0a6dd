"""The file of a saved teacher, and the arrays that stand for a teacher there and in checkpoints."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcur.errors import located
from jaxcur.files import read_bytes, write_bytes
from jaxcur.storage.archive import Archive, Arrays, prefixed, read_archive, within

# Format 3 adds a second layout of `auto`'s covariance, and its latest episodes.
_FORMAT = 3
_SCALES_FORMAT = 1
_NUMBERS = np.ndarray | np.generic | int | float
_NONE = "none"


def saved_as(unchanged: str = "", **renamed: str) -> Mapping[str, str]:
    """Maps each name in a file to the attribute that holds its array, setting or further state.

    A class of ours keeps this as `file_names`. `unchanged` are those that are spelled alike.
    """
    return {name: name for name in unchanged.split()} | renamed


def state_of(owner: object, skipped: type = type) -> dict[str, np.ndarray]:
    """A user's class has no `file_names`, so all attributes are saved, but `skipped` objects."""
    if (names := vars(type(owner)).get("file_names")) is None:
        return _attributes(owner, skipped)
    state = {}
    for name, attribute in names.items():
        value = getattr(owner, attribute)
        if isinstance(value, _NUMBERS | None):
            state[name] = np.array(_NONE if value is None else value)
        else:
            state |= prefixed(f"{name}.", state_of(value))
    return state


def _attributes(owner: object, skipped: type) -> dict[str, np.ndarray]:
    state = {}
    ours = vars(type(owner)).get("file_names")  # A part that is ours has constants too.
    for name in vars(owner) if ours is None else ours.values():
        value = getattr(owner, name)
        if isinstance(value, _NUMBERS):
            state[name] = np.array(value)
        elif not (isinstance(value, skipped | str | None) or callable(value)):
            if not hasattr(value, "__dict__"):
                raise TypeError(
                    f"its attribute {name!r} is a {type(value).__name__}, and not an array"
                )
            state |= prefixed(f"{name}.", _attributes(value, skipped))
    return state


def set_state(owner: object, state: Arrays, *, by_attribute: bool = False) -> None:
    names = None if by_attribute else vars(type(owner)).get("file_names")
    for name in {path.partition(".")[0] for path in state}:
        attribute = names[name] if names else name
        if name not in state:
            set_state(getattr(owner, attribute), within(f"{name}.", state), by_attribute=not names)
            continue
        value = state[name].copy() if state[name].ndim else state[name].item()
        vars(owner)[attribute] = None if isinstance(value, str) and value == _NONE else value


def write_teacher(
    path: str | os.PathLike[str], family: Any, method: str, state: Arrays, *, built_in: bool
) -> None:
    header = {"format": _FORMAT, "kind": "teacher", "family": family, "method": method}
    write_bytes(path, Archive(header | {"built_in": built_in}, dict(state)).to_bytes())


def read_teacher(path: str | os.PathLike[str]) -> Archive:
    header, arrays, _ = read_archive(read_bytes(path), "saved teacher", ["teacher"], _FORMAT)
    if header["format"] == 1:
        from jaxcur.storage.migrations import teacher_1

        method = header["method"] if header["built_in"] else ""
        arrays = teacher_1.upgraded(arrays, method, teacher_1.sizes_of(header["family"]["axes"]))
    if header["format"] == 2:
        from jaxcur.storage.migrations import teacher_2

        arrays = teacher_2.upgraded(arrays)
    return Archive(header, arrays)


def write_reward_scales(path: str | os.PathLike[str], arrays: Arrays) -> None:
    """Writes what `teach_grpo` has learned of the rewards, for a trainer's checkpoint."""
    header = {"format": _SCALES_FORMAT, "kind": "reward_scales"}
    write_bytes(path, Archive(header, dict(arrays)).to_bytes())


def read_reward_scales(path: str | os.PathLike[str]) -> Arrays:
    with located(path):
        what, kinds = "file of reward scales", ["reward_scales"]
        return read_archive(read_bytes(path), what, kinds, _SCALES_FORMAT).arrays
