"""A run is a stage, trained by agents with a given past."""

from typing import NamedTuple

from jaxcur.curricula.stage import Stage

Stages = tuple[Stage, ...]  # A run's stage, after the earlier ones that have shaped its agents.


class Run(NamedTuple):
    """Some trials in the last of `stages`, by agents that went through the others and no more."""

    trials: range
    stages: Stages

    @property
    def stage(self) -> Stage:
        return self.stages[-1]
