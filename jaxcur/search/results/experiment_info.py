"""What stores, tables and searches know of an experiment."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from jaxcur.search.space import Space


@dataclasses.dataclass(frozen=True)
class ExperimentInfo:
    name: str
    sources: tuple[str, ...]
    final: str  # The first, if there are several.
    max_length: int
    trials: int
    seed: int
    transfer: str
    missing: Mapping[str, str]  # The setting that each unavailable metric lacks.
    # Format 1 has none of the rest.
    other_finals: tuple[str, ...] = ()
    most_steps: tuple[int, ...] = ()  # That an agent can take in each final task.
    jumpstart_steps: tuple[int, ...] = ()  # The most that jumpstart needs there, if known.
    total_steps: int | None = None
    durations: tuple[float, ...] = (1,)
    repeats: bool = False
    mix: int = 1

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "ExperimentInfo":
        tuples: dict[str, Any] = {k: tuple(v) for k, v in fields.items() if isinstance(v, list)}
        return cls(**{**fields, **tuples})

    @property
    def finals(self) -> tuple[str, ...]:
        return self.final, *self.other_finals

    @functools.cached_property
    def space(self) -> Space:
        return Space(
            self.sources, self.max_length, self.finals, self.durations, self.repeats, self.mix
        )
