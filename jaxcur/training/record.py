"""What has been measured of one agent under one teacher."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

# What a checkpoint calls the fields of `RunRecord`, in their order.
_KEYS = ("steps", "solved_at", "evaluations", "confirmations", "diverged", "explanation")


class Measurement(NamedTuple):
    """An evaluation of the final task."""

    steps: int  # Of learning, before it.
    mean_return: float
    cost: float  # Its own steps, or NaN if the learner does not say.


@dataclasses.dataclass
class RunRecord:
    steps: int = 0  # Of learning, in all tasks.
    solved_at: int | None = None
    evaluations: list[Measurement] = dataclasses.field(default_factory=list, repr=False)
    # On 100 episodes or more: after an evaluation that reached the threshold, and at the end.
    confirmations: list[Measurement] = dataclasses.field(default_factory=list, repr=False)
    diverged: bool = False
    explanation: str = ""  # How far its teacher had come at the end.

    def to_json(self) -> dict[str, Any]:
        return dict(zip(_KEYS, dataclasses.astuple(self), strict=True))

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> "RunRecord":
        record = cls(*(given[key] for key in _KEYS))
        record.evaluations = list(map(Measurement._make, record.evaluations))
        record.confirmations = list(map(Measurement._make, record.confirmations))
        return record

    @property
    def evaluation_steps(self) -> int | None:
        total = sum(each.cost for each in (*self.evaluations, *self.confirmations))
        return None if math.isnan(total) else int(total)

    @property
    def final_return(self) -> float:
        return self.confirmations[-1].mean_return if self.confirmations else math.nan

    @property
    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps and the mean return at each evaluation."""
        steps, returns, _ = np.reshape(self.evaluations, (-1, 3)).T
        return steps.astype(np.int64), returns

    def is_over(self, total_steps: int, keep_going: bool) -> bool:
        is_solved = self.solved_at is not None and not keep_going
        return is_solved or self.diverged or self.evaluated_at >= total_steps

    @property
    def evaluated_at(self) -> int:
        return self.evaluations[-1].steps if self.evaluations else -1
