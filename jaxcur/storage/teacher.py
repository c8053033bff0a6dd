"""The file of a saved teacher, and the arrays that stand for a teacher there and in checkpoints."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcur.errors import located
from jaxcur.files import read_bytes, write_bytes
from jaxcur.storage.archive import Archive, Arrays, prefixed, read_archive, within
from jaxcur.storage.migrations import teachers

# Format 3 adds a second layout of `auto`'s covariance, and its latest episodes.
_FORMAT = 3
_SCALES_FORMAT = 1
_NUMBERS = np.ndarray | np.generic | int | float
_NONE = "none"


def saved_as(unchanged: str = "", **renamed: str) -> Mapping[str, str]:
    """Returns the `file_names` of one of jaxcur's classes, which say what is saved of an object.

    Args:
      unchanged: The attributes that are saved under their own names, with spaces between them.
      **renamed: For each other name in the file, the attribute that holds its value.
    """
    return {name: name for name in unchanged.split()} | renamed


def state_of(owner: object, skipped: type = type) -> dict[str, np.ndarray]:
    """Returns an object's state as arrays, with dotted names for the objects within it.

    Args:
      owner: The object. If its class has no `file_names`, as a user's has not, then all its
        attributes are saved.
      skipped: A class whose instances are not saved from among those attributes.

    Raises:
      TypeError: If an attribute of a user's class cannot be saved as an array.
    """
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
    """Writes the result of `state_of` back into an object.

    Args:
      owner: The object, which is changed in place.
      state: The arrays, by their dotted names.
      by_attribute: Whether those are the names of attributes, whatever `file_names` says.
    """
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
    """Writes a teacher's file, from its family as JSON, its method's name and its state."""
    header = {"format": _FORMAT, "kind": "teacher", "family": family, "method": method}
    write_bytes(path, Archive(header | {"built_in": built_in}, dict(state)).to_bytes())


def read_teacher(path: str | os.PathLike[str]) -> Archive:
    """Reads a teacher's file of any format, with its arrays as today's format names them."""
    header, arrays, _ = read_archive(read_bytes(path), "saved teacher", ["teacher"], _FORMAT)
    if header["format"] == 1:
        method = header["method"] if header["built_in"] else ""
        arrays = teachers.teacher_from_1(
            arrays, method, teachers.sizes_of(header["family"]["axes"])
        )
    if header["format"] == 2:
        arrays = teachers.teacher_from_2(arrays)
    return Archive(header, arrays)


def write_reward_scales(path: str | os.PathLike[str], arrays: Arrays) -> None:
    """Writes what `teach_grpo` has learned of the rewards, for a trainer's checkpoint."""
    header = {"format": _SCALES_FORMAT, "kind": "reward_scales"}
    write_bytes(path, Archive(header, dict(arrays)).to_bytes())


def read_reward_scales(path: str | os.PathLike[str]) -> Arrays:
    """Returns the arrays that `write_reward_scales` was given."""
    with located(path):
        data = read_bytes(path)
        return read_archive(data, "file of reward scales", ["reward_scales"], _SCALES_FORMAT).arrays
