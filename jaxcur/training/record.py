"""What has been measured in one trial of one teacher."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcur.exploration.schedule import ExplorationRecord
from jaxcur.stats import Interval
from jaxcur.teachers.names import TAUGHT

# What a checkpoint calls the fields of `RunRecord`, in their order.
_KEYS = (
    *("steps", "solved_at", "evaluations", "confirmations", "diverged", "explanation"),
    *("best", "is_confirmed", "held_out", "final_interval"),
    *("exploration_steps", "exploration"),
    *("candidates", "playoffs", "chosen_at"),
    *("agents", "is_race", "side_evaluations"),
)
_MEASUREMENTS = ("evaluations", "side_evaluations", "confirmations", "playoffs", "held_out")


class AgentAt(NamedTuple):
    """One of a run's agents, as it was after so many steps of the run."""

    steps: int
    name: str


class Measurement(NamedTuple):
    """Some episodes in the final task."""

    steps: int  # Of the run, before them.
    mean_return: float
    cost: float  # Their own steps, or NaN if the learner does not say.
    episodes: int = 0
    agent: str = TAUGHT  # The name of the agent that played them.

    @property
    def of(self) -> AgentAt:
        return AgentAt(self.steps, self.agent)


class Candidate(NamedTuple):
    """An agent that may become the run's own. `measured.of` says which agent it is."""

    measured: Measurement
    is_confirmed: bool  # Whether that measurement was a test that it passed.

    @property
    def rank(self) -> tuple[bool, float]:
        """Greater is better."""
        mean = self.measured.mean_return
        return self.is_confirmed, -math.inf if math.isnan(mean) else mean


@dataclasses.dataclass
class AgentRecord:
    """How far one of a run's agents has come."""

    steps: int = 0  # Of its own learning. For a copy, those since it was made.
    latest_return: float = math.nan  # The mean of its last evaluation.
    diverged: bool = False


@dataclasses.dataclass
class RunRecord:
    steps: int = 0  # Of all agents' learning in all tasks, and of exploration.
    solved_at: int | None = None
    # The learning curve. In a race, each is of the agent that led at the time.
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
    # One for each agent in each play-off among the candidates.
    playoffs: list[Measurement] = dataclasses.field(default_factory=list, repr=False)
    chosen_at: int | None = None  # The steps at which the run last ended, and chose its agent.
    agents: dict[str, AgentRecord] = dataclasses.field(default_factory=dict)
    is_race: bool = False  # Whether separate agents could share its budget, as under `auto`.
    # Those that are not on the learning curve.
    side_evaluations: list[Measurement] = dataclasses.field(default_factory=list, repr=False)

    def to_json(self) -> dict[str, Any]:
        return dict(zip(_KEYS, dataclasses.asdict(self).values(), strict=True))

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> "RunRecord":
        record = cls(*(given[key] for key in _KEYS))
        for name in _MEASUREMENTS:
            setattr(record, name, [Measurement(*each) for each in given[name]])
        record.agents = {name: AgentRecord(**own) for name, own in given["agents"].items()}
        record.candidates = [
            Candidate(Measurement(*measured), is_confirmed)
            for measured, is_confirmed in given["candidates"]
        ]
        record.exploration = ExplorationRecord(**given["exploration"])
        record.best = record.best and Measurement(*record.best)
        record.final_interval = record.final_interval and (*record.final_interval,)
        return record

    def add_evaluation(self, measured: Measurement, *, on_curve: bool) -> None:
        """The learning curve has at most one evaluation for a count of steps: the last given."""
        if on_curve and self.evaluated_at == measured.steps:
            self.side_evaluations.append(self.evaluations.pop())
        (self.evaluations if on_curve else self.side_evaluations).append(measured)

    def evaluations_of(self, agent: str) -> Iterator[Measurement]:
        """Yields the evaluations of the agent with this name: those on the curve, then the rest."""
        every = itertools.chain(self.evaluations, self.side_evaluations)
        return (each for each in every if each.agent == agent)

    @property
    def is_flat(self) -> bool:
        """Whether all evaluations of all its agents have given the same mean."""
        return len({each.mean_return for each in self.evaluations + self.side_evaluations}) == 1

    @property
    def winner(self) -> str:
        """The name of the agent that the run has chosen: "plain", "taught" or "exploring"."""
        return self.best.agent if self.best else next(iter(self.agents))

    @property
    def rank(self) -> tuple[bool, float]:
        """Of its chosen agent. Greater is better."""
        return Candidate(self.best, self.is_confirmed).rank if self.best else (False, -math.inf)

    @property
    def evaluation_steps(self) -> int | None:
        total = sum(each.cost for name in _MEASUREMENTS for each in getattr(self, name))
        return None if math.isnan(total) else int(total)

    @property
    def final_return(self) -> float:
        """That of the chosen agent."""
        return self.held_out[-1].mean_return if self.held_out else math.nan

    @property
    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps and the mean return at each evaluation."""
        steps = np.array([each.steps for each in self.evaluations], np.int64)
        return steps, np.array([each.mean_return for each in self.evaluations], float)

    def is_over(self, last_start: int, keep_going: bool) -> bool:
        """Takes the most steps after which the budget has room for another rollout."""
        is_solved = self.solved_at is not None and not keep_going
        return is_solved or self.diverged or self.evaluated_at > last_start

    @property
    def evaluated_at(self) -> int:
        return self.evaluations[-1].steps if self.evaluations else -1
