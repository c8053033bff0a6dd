"""A stage is one element of a curriculum. A run is a stage, trained by agents with a given past."""

from typing import Literal, NamedTuple

# Users, JSON and the store see a curriculum as its stages' names. `Space.stage` parses each.
Curriculum = tuple[str, ...]
# The names of the baselines that spend a whole budget on all tasks, the final ones included.
UNIFORM, TEACHER, AUTO_TEACHER = "(uniform)", "(teacher)", "(auto_teacher)"
Role = Literal["source", "uniform", "teacher", "auto_teacher", "final"]
MIXING_ROLES: dict[str, Role] = {
    UNIFORM: "uniform",
    TEACHER: "teacher",
    AUTO_TEACHER: "auto_teacher",
}
# How much of a final task is trained: all of it, or as much as jumpstart needs.
Cutoff = Literal["all", "jumpstart"]


class Stage(NamedTuple):
    """Training on a task, or on episodes drawn from several, for a share of their own length."""

    tasks: tuple[str, ...]
    share: float = 1
    role: Role = "source"
    cutoff: Cutoff = "all"

    @property
    def name(self) -> str:
        if self.role not in ("source", "final"):
            return f"({self.role})"
        return "+".join(self.tasks) + ("" if self.share == 1 else f"@{float(self.share)!r}")

    @property
    def is_final(self) -> bool:
        return self.role == "final"

    @property
    def whole(self) -> "Stage":
        return self._replace(cutoff="all")


def describe(curriculum: Curriculum) -> str:
    return ", ".join(curriculum) or "(no curriculum)"


Stages = tuple[Stage, ...]  # A run's stage, after the earlier ones that have shaped its agents.


class Run(NamedTuple):
    """Some trials in the last of `stages`, by agents that went through the others and no more."""

    trials: range
    stages: Stages

    @property
    def stage(self) -> Stage:
        return self.stages[-1]

    @property
    def parent(self) -> "Run | None":
        """The run whose agents this run starts from. It is None if the agents are untrained."""
        return Run(self.trials, self.stages[:-1]) if len(self.stages) > 1 else None
