"""The decorator of the built-in domains and their states."""

from typing import TypeVar, dataclass_transform

import chex

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True)
def frozen(cls: _Class) -> _Class:
    """Makes a frozen chex dataclass whose fields a type checker can see."""
    return chex.dataclass(cls, frozen=True, mappable_dataclass=False)
