"""A stage is one element of a curriculum."""

import dataclasses

# Curricula hold their stages' names: plain text, for users, JSON and the store alike.
Curriculum = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Stage:
    """Training on one task, for that task's own length."""

    task: str

    @property
    def name(self) -> str:
        return self.task


def describe(curriculum: Curriculum) -> str:
    return ", ".join(curriculum) or "(no curriculum)"
