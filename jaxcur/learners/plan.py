"""What a run asks of a learner: how long to train, what to record, and what to hand on."""

import dataclasses
from typing import NamedTuple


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
    agents_go_on: bool  # If not, a learner may save the work of handing them back.

    @property
    def phases(self) -> int:
        return self.evaluation.phases(self.episodes) if self.evaluation else 0
