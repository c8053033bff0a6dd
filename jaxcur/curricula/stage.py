"""A stage is one element of a curriculum."""

import dataclasses

# Curricula hold their stages' names: plain text, for users, JSON and the store alike.
Curriculum = tuple[str, ...]
# The baselines that spend a whole budget on all tasks, the final ones included.
UNIFORM, TEACHER = "(uniform)", "(teacher)"
# After a final task's name, these stand for its first quarter, and for as much as jumpstart needs.
GLIMPSE, JUMPSTART = "\nglimpse", "\njumpstart"


def uncut(name: str) -> str:
    """No task's own name has a line break."""
    return name.partition("\n")[0]


@dataclasses.dataclass(frozen=True)
class Stage:
    """Training on a task, or on episodes drawn from several, for a share of their own length."""

    tasks: tuple[str, ...]
    share: float = 1

    @property
    def name(self) -> str:
        return "+".join(self.tasks) + ("" if self.share == 1 else f"@{float(self.share)!r}")


def describe(curriculum: Curriculum) -> str:
    return ", ".join(curriculum) or "(no curriculum)"
