"""What stores, tables and searches know of an experiment."""

import dataclasses
import functools
import json
from collections.abc import Mapping

from jaxcur.search.space import Space
from jaxcur.storage.search_files import outline_json, outline_values


@dataclasses.dataclass(frozen=True)
class ExperimentInfo:
    """An experiment's outline, without its tasks or its learner.

    The fields are in the order in which `storage/search_files.py` names them.
    """

    name: str
    sources: tuple[str, ...]
    final: str  # The first, if there are several.
    max_length: int
    trials: int
    seed: int
    transfer: str
    missing: Mapping[str, str]  # The setting that each unavailable metric lacks.
    other_finals: tuple[str, ...] = ()
    most_steps: tuple[int, ...] = ()  # The most that an agent can take in each final task.
    jumpstart_steps: tuple[int, ...] = ()  # The most that jumpstart needs there, if known.
    total_steps: int | None = None
    durations: tuple[float, ...] = (1,)
    repeats: bool = False
    mix: int = 1

    @classmethod
    def from_json(cls, text: str) -> "ExperimentInfo":
        return cls(*outline_values(json.loads(text)))

    def to_json(self) -> str:
        return json.dumps(outline_json(dataclasses.astuple(self)))

    @property
    def finals(self) -> tuple[str, ...]:
        return self.final, *self.other_finals

    @functools.cached_property
    def space(self) -> Space:
        return Space(
            self.sources, self.max_length, self.finals, self.durations, self.repeats, self.mix
        )
