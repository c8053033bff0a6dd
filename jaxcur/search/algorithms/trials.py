"""Single trials of curricula, for a search that decides how many each gets."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from jaxcur.search.stage import Curriculum


class Request(NamedTuple):
    """Train on a curriculum and then on the final task, with the random numbers of this trial."""

    curriculum: Curriculum
    trial: int


class PrefixedRequest(Request):
    """Its `trained` is the start of its curriculum that this trial has been through already."""

    trained: Curriculum = ()


class TrialResult(NamedTuple):
    value: float  # NaN if the weights diverged.
    steps: Mapping[Hashable, int]  # Of each run that it needs. Empty if a job has failed.


RunTrials = Callable[[Sequence[Request]], list[TrialResult]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrialSource:
    run: RunTrials
    runs_of: Callable[[Curriculum], Sequence[Hashable]]  # For each stage, and the final task.
    most: int  # Trials are numbered below this.
    usual: int  # What the other searches give each curriculum.
    width: int = 1  # How many to ask for at once, at the least.
