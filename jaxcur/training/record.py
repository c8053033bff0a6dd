"""What has been measured of one agent under one teacher."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcur.exploration.record import ExplorationRecord
from jaxcur.stats import Interval

# What a checkpoint calls the fields of `RunRecord`, in their order.
_KEYS = (
    *("steps", "solved_at", "evaluations", "confirmations", "diverged", "explanation"),
    *("best", "is_confirmed", "held_out", "final_interval"),
    *("exploration_steps", "exploration"),
    *("candidates", "races", "chosen_at"),
)


class Measurement(NamedTuple):
    """Some episodes in the final task."""

    steps: int  # Of learning, before them.
    mean_return: float
    cost: float  # Their own steps, or NaN if the learner does not say.
    episodes: int = 0


class Candidate(NamedTuple):
    """An agent that may become the run's own. `measured.steps` says which agent it is."""

    measured: Measurement
    is_confirmed: bool  # Whether that measurement was a test that it passed.

    @property
    def rank(self) -> tuple[bool, float]:
        """Greater is better."""
        mean = self.measured.mean_return
        return self.is_confirmed, -math.inf if math.isnan(mean) else mean


@dataclasses.dataclass
class RunRecord:
    steps: int = 0  # Of learning in all tasks, and of exploration.
    solved_at: int | None = None
    evaluations: list[Measurement] = dataclasses.field(default_factory=list, repr=False)
    confirmations: list[Measurement] = dataclasses.field(
        default_factory=list, repr=False
    )  # One for each sequential test.
    diverged: bool = False
    explanation: str = ""  # How far its teacher had come at the end.
    # Of the run's agent: the leading candidate's until the run ends, and then the held-out one.
    best: Measurement | None = None
    is_confirmed: bool = False  # Whether that agent has passed a test, or beaten all that have.
    # Of the chosen agent whenever the run ended, on episodes that had no part in the choice.
    held_out: list[Measurement] = dataclasses.field(default_factory=list, repr=False)
    final_interval: Interval | None = None  # Of the last of those, at 95%.
    exploration_steps: int = 0  # With every replay.
    exploration: ExplorationRecord = dataclasses.field(default_factory=ExplorationRecord)
    candidates: list[Candidate] = dataclasses.field(default_factory=list, repr=False)  # Best first.
    # One for each agent in each race among the candidates.
    races: list[Measurement] = dataclasses.field(default_factory=list, repr=False)
    chosen_at: int | None = None  # The steps at which the run last ended, and chose its agent.

    def to_json(self) -> dict[str, Any]:
        return dict(zip(_KEYS, dataclasses.asdict(self).values(), strict=True))

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> "RunRecord":
        record = cls(*(given[key] for key in _KEYS))
        record.evaluations, record.confirmations, record.races, record.held_out = (
            [Measurement(*each) for each in own]
            for own in (record.evaluations, record.confirmations, record.races, record.held_out)
        )
        record.candidates = [
            Candidate(Measurement(*measured), is_confirmed)
            for measured, is_confirmed in given["candidates"]
        ]
        record.exploration = ExplorationRecord(**given["exploration"])
        record.best = record.best and Measurement(*record.best)
        record.final_interval = record.final_interval and (*record.final_interval,)
        return record

    @property
    def rank(self) -> tuple[bool, float]:
        """Of its chosen agent. Greater is better."""
        return Candidate(self.best, self.is_confirmed).rank if self.best else (False, -math.inf)

    @property
    def evaluation_steps(self) -> int | None:
        measurements = *self.evaluations, *self.confirmations, *self.races, *self.held_out
        total = sum(each.cost for each in measurements)
        return None if math.isnan(total) else int(total)

    @property
    def final_return(self) -> float:
        """That of the chosen agent."""
        return self.held_out[-1].mean_return if self.held_out else math.nan

    @property
    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps and the mean return at each evaluation."""
        steps, returns, *_ = np.reshape(self.evaluations, (-1, len(Measurement._fields))).T
        return steps.astype(np.int64), returns

    def is_over(self, last_start: int, keep_going: bool) -> bool:
        """Takes the most steps after which the budget has room for another rollout."""
        is_solved = self.solved_at is not None and not keep_going
        return is_solved or self.diverged or self.evaluated_at > last_start

    @property
    def evaluated_at(self) -> int:
        return self.evaluations[-1].steps if self.evaluations else -1
