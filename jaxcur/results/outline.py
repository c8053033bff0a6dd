"""What stores, tables and searches know of an experiment."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from jaxcur.curricula.space import Space


@dataclasses.dataclass(frozen=True)
class Outline:
    name: str
    sources: tuple[str, ...]
    final: str
    max_length: int
    trials: int
    seed: int
    transfer: str
    missing: Mapping[str, str]  # The setting that each unavailable metric lacks.

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Outline":
        return cls(**{**fields, "sources": tuple(fields["sources"])})

    @functools.cached_property
    def space(self) -> Space:
        return Space.of(self.sources, self.max_length, self.final)
