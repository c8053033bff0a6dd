"""What a run asks of a learner: how long to train, what to record, and what to hand on."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxcur.domains.task import Task


class Evaluation(NamedTuple):
    """When training pauses for greedy episodes: after `every` episodes, and at the end."""

    every: int
    episodes: int

    def phases(self, task_episodes: int) -> int:
        return -(-task_episodes // self.every)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    episodes: int  # How long to train.
    evaluation: Evaluation | None  # What to record besides each episode's return.
    keep_agents: bool  # If not, a learner may save the work of handing them back.
    # So little is to be trained that a quick compilation counts for more than a fast loop.
    brief: bool = dataclasses.field(default=False, compare=False)

    @property
    def phases(self) -> int:
        return self.evaluation.phases(self.episodes) if self.evaluation else 0


def marks(length: int, every: int) -> np.ndarray:
    """Returns 0, each multiple of `every` below `length`, and `length`."""
    return np.append(np.arange(0, length, every), length)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Watch:
    """A budget for a whole curriculum, over which the final tasks are evaluated."""

    tasks: tuple[Task, ...]
    total_steps: int
    every: int
    episodes: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhasedPlan:
    """Training that pauses for evaluation, once before it starts and then at fixed counts."""

    tasks: tuple[Task, ...]  # Each episode is drawn from one of them.
    length: int
    in_steps: bool  # The unit of `length` and `every`, or else episodes.
    every: int
    evaluation_episodes: int
    until: float | None  # For the mean over the tasks.
    watch: Watch | None = None
    teacher: bool = False  # Whether learning progress decides which task is drawn.
    keep_agents: bool = True

    @property
    def marks(self) -> np.ndarray:
        return marks(self.length, self.every)
