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


class AgentAt(NamedTuple):
    """One of a run's agents, as it was after so many steps of the run."""

    steps: int
    name: str


class Measurement(NamedTuple):
    """The result of some episodes in the final task.

    Attributes:
      steps: The run's steps before these episodes.
      mean_return: The mean of their returns.
      cost: The steps that the episodes took, or NaN if the learner does not say.
      episodes: How many there were.
      agent: The name of the agent that played them.
    """

    steps: int
    mean_return: float
    cost: float
    episodes: int = 0
    agent: str = TAUGHT

    @property
    def of(self) -> AgentAt:
        """The agent that played the episodes, as it was at the time."""
        return AgentAt(self.steps, self.agent)


class Candidate(NamedTuple):
    """An agent that the run may choose at its end.

    Attributes:
      measured: The agent's score. `measured.of` says which agent this is.
      is_confirmed: Whether that score is from a test that the agent passed.
    """

    measured: Measurement
    is_confirmed: bool

    @property
    def rank(self) -> tuple[bool, float]:
        """A key that sorts better agents later. Passing a test counts before the return."""
        mean = self.measured.mean_return
        return self.is_confirmed, -math.inf if math.isnan(mean) else mean


@dataclasses.dataclass
class AgentRecord:
    """How far one of a run's agents has come.

    Attributes:
      steps: The agent's steps of learning. For a copy, these are the steps since it was made.
      latest_return: The mean return of its last evaluation.
      diverged: Whether its weights have diverged.
    """

    steps: int = 0
    latest_return: float = math.nan
    diverged: bool = False


@dataclasses.dataclass
class RunRecord:
    """All that has been measured in one run, which is one trial of one teacher.

    Attributes:
      steps: The steps of all agents' learning in all tasks, and of exploration.
      solved_at: The steps at which an agent first passed the test, or None if none has.
      evaluations: The learning curve. In a race, each point is of the agent that led at the time.
      confirmations: One measurement for each sequential test of whether the task is solved.
      diverged: Whether the weights of all agents have diverged, which ends the run.
      explanation: In words, how far the run had come at its end, and what to try next.
      best: The measurement of the run's agent. That is the leading candidate's until the run ends,
        and then the held-out score of the chosen agent.
      is_confirmed: Whether that agent has passed a test, or has beaten all agents that have.
      held_out: For each time that the run has ended, the chosen agent's score on episodes that had
        no part in the choice.
      final_interval: The 95% interval of `final_return`, or None if there is none.
      exploration_steps: The part of `steps` that went to exploration and to replaying solutions.
      exploration: What the exploration has found.
      candidates: The best agents so far, best first.
      playoffs: One measurement for each agent in each play-off among the candidates.
      chosen_at: The steps at which the run last ended and chose its agent, or None.
      agents: How far each agent has come, by the names "plain", "taught" and "exploring".
      is_race: Whether separate agents could share the budget, as under `auto`.
      side_evaluations: The evaluations that are not on the learning curve.
    """

    # A checkpoint stores these fields under their names.
    steps: int = 0
    solved_at: int | None = None
    evaluations: list[Measurement] = dataclasses.field(default_factory=list, repr=False)
    confirmations: list[Measurement] = dataclasses.field(default_factory=list, repr=False)
    diverged: bool = False
    explanation: str = ""
    best: Measurement | None = None
    is_confirmed: bool = False
    held_out: list[Measurement] = dataclasses.field(default_factory=list, repr=False)
    final_interval: Interval | None = None
    exploration_steps: int = 0
    exploration: ExplorationRecord = dataclasses.field(default_factory=ExplorationRecord)
    candidates: list[Candidate] = dataclasses.field(default_factory=list, repr=False)
    playoffs: list[Measurement] = dataclasses.field(default_factory=list, repr=False)
    chosen_at: int | None = None
    agents: dict[str, AgentRecord] = dataclasses.field(default_factory=dict)
    is_race: bool = False
    side_evaluations: list[Measurement] = dataclasses.field(default_factory=list, repr=False)

    def to_json(self) -> dict[str, Any]:
        """Converts the record to the form in which a checkpoint stores it.

        Returns:
          Each field by its name, in types that `json.dumps` takes.
        """
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "RunRecord":
        """Reads a record from a checkpoint.

        Args:
          fields: What `to_json` returned.

        Returns:
          The record.
        """

        def measurements(name: str) -> list[Measurement]:
            return [Measurement(*row) for row in fields[name]]

        best, interval = fields["best"], fields["final_interval"]
        return cls(
            steps=fields["steps"],
            solved_at=fields["solved_at"],
            evaluations=measurements("evaluations"),
            confirmations=measurements("confirmations"),
            diverged=fields["diverged"],
            explanation=fields["explanation"],
            best=Measurement(*best) if best else None,
            is_confirmed=fields["is_confirmed"],
            held_out=measurements("held_out"),
            final_interval=tuple(interval) if interval else None,
            exploration_steps=fields["exploration_steps"],
            exploration=ExplorationRecord(**fields["exploration"]),
            candidates=[
                Candidate(Measurement(*measured), is_confirmed)
                for measured, is_confirmed in fields["candidates"]
            ],
            playoffs=measurements("playoffs"),
            chosen_at=fields["chosen_at"],
            agents={name: AgentRecord(**agent) for name, agent in fields["agents"].items()},
            is_race=fields["is_race"],
            side_evaluations=measurements("side_evaluations"),
        )

    def add_evaluation(self, measured: Measurement, *, on_curve: bool) -> None:
        """Notes an evaluation. The training loop calls this.

        Args:
          measured: The evaluation.
          on_curve: Whether it is a point of the learning curve. An earlier point at the same steps
            then moves to `side_evaluations`.
        """
        if on_curve and self.evaluated_at == measured.steps:
            self.side_evaluations.append(self.evaluations.pop())
        (self.evaluations if on_curve else self.side_evaluations).append(measured)

    def evaluations_of(self, agent: str) -> Iterator[Measurement]:
        """Selects the evaluations of one agent.

        Args:
          agent: A name in `agents`.

        Returns:
          An iterator over the agent's evaluations on the learning curve, and then its others.
        """
        evaluations = itertools.chain(self.evaluations, self.side_evaluations)
        return (measured for measured in evaluations if measured.agent == agent)

    @property
    def is_flat(self) -> bool:
        """Whether all evaluations of all its agents have given the same mean."""
        return (
            len({measured.mean_return for measured in self.evaluations + self.side_evaluations})
            == 1
        )

    @property
    def winner(self) -> str:
        """The name of the agent that the run has chosen: "plain", "taught" or "exploring"."""
        return self.best.agent if self.best else next(iter(self.agents))

    @property
    def rank(self) -> tuple[bool, float]:
        """The `Candidate.rank` of the chosen agent, by which runs are compared."""
        return Candidate(self.best, self.is_confirmed).rank if self.best else (False, -math.inf)

    @property
    def evaluation_steps(self) -> int | None:
        """The steps of all evaluations and tests, or None if the learner does not count them."""
        measurements = itertools.chain(
            self.evaluations,
            self.side_evaluations,
            self.confirmations,
            self.playoffs,
            self.held_out,
        )
        total = sum(measured.cost for measured in measurements)
        return None if math.isnan(total) else int(total)

    @property
    def final_return(self) -> float:
        """The chosen agent's mean return on held-out episodes, or NaN before the run ends."""
        return self.held_out[-1].mean_return if self.held_out else math.nan

    @property
    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps [evaluations] and the mean return [evaluations] along the learning curve."""
        steps = np.array([measured.steps for measured in self.evaluations], np.int64)
        return steps, np.array([measured.mean_return for measured in self.evaluations], float)

    def is_over(self, last_start: int, keep_going: bool) -> bool:
        """Says whether the run has nothing more to train. The training loop calls this.

        Args:
          last_start: The most steps after which the budget has room for another rollout.
          keep_going: Whether a solved run goes on to the end of its budget.

        Returns:
          True if the run is solved and stops there, has diverged, or has had its last evaluation.
        """
        is_solved = self.solved_at is not None and not keep_going
        return is_solved or self.diverged or self.evaluated_at > last_start

    @property
    def evaluated_at(self) -> int:
        """The steps at the learning curve's last point, or -1 if the curve is empty."""
        return self.evaluations[-1].steps if self.evaluations else -1
