"""A run is a stage, trained by agents with a given past."""

from typing import NamedTuple

Names = tuple[str, ...]  # A stage's name, after those of the stages that its agents remember.


class Run(NamedTuple):
    """Some trials in the last of `names`, by agents that went through the others and no more."""

    trials: range
    names: Names

    @property
    def stage(self) -> str:
        return self.names[-1]

    @property
    def parent(self) -> "Run":
        return Run(self.trials, self.names[:-1])
