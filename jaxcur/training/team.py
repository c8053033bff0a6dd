"""The agents of one run, which take turns at its budget. Only `auto` has more than one."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcur.experiments.experiment import Experiment
from jaxcur.exploration.schedule import ExplorationSchedule
from jaxcur.exploration.solutions import Demos
from jaxcur.learners.interface import ImitatingLearner, ImitatingSession
from jaxcur.learners.session import Session, SessionStart, trial_seeds
from jaxcur.parallel import jax_settings
from jaxcur.storage.archive import Archive, Arrays, prefixed, within
from jaxcur.tasks.buffer import TaskBuffer
from jaxcur.teachers.kinds import MakeMethod
from jaxcur.teachers.names import EXPLORING, PLAIN
from jaxcur.training.race import FOLLOWERS_SHARE, Race
from jaxcur.training.record import AgentRecord, RunRecord
from jaxcur.training.settings import (
    CannotExplore,
    LoopSettings,
    explorer_for,
    first_agents,
    is_race,
    schedule_for,
    teacher_and_plan,
)
from jaxcur.training.trainee import Practice, Trainee

if TYPE_CHECKING:
    from jaxcur.exploration.exploration import Exploration
    from jaxcur.parallel.env_workers import EnvWorkers

LogEntry = dict[str, Any]


class Team:
    """Trains in rounds. In each, some of the agents learn for one of the teacher's intervals.

    All agents have the same plan and the same seed. So their code is compiled once, and the plain
    agent learns as it would under the teacher `none`.

    Attributes:
      agents: By name. Exploration begins from the first.
      leader: The agent whose evaluations make the run's learning curve.
    """

    def __init__(
        self,
        experiment: Experiment,
        settings: LoopSettings,
        method: str | MakeMethod,
        trial: int,
        *,
        init: Archive | None,
        env_workers: "EnvWorkers | None",
        cores: int,
    ) -> None:
        self.teaching, self._plan = teacher_and_plan(experiment, method, settings)
        self._learner, self._final = experiment.base_learner, experiment.family.final
        self._threshold, self._cores = experiment.goals.threshold, cores
        self._resources = self._learner.resources
        self.is_race = is_race(method, settings)
        # A trial has the same seed under every teacher.
        names = "\n".join(task.name for task in experiment.family.tasks)
        seeds = trial_seeds(experiment.seed, names, [trial])
        lengths = np.array([experiment.total_steps])
        self._start = SessionStart(
            self._plan, [None], seeds, lengths, policy=init, env_workers=env_workers
        )
        first, *others = first_agents(experiment, method, settings)
        if self.is_race and first == PLAIN:
            self.teaching = self.teaching._replace(method="none")
        self.agents = {first: self._new_agent(self.teaching.method)}
        self.agents |= {name: self._new_agent("none") for name in others}
        self.leader = list(self.agents)[-1]
        self._turns: list[str] = []  # The agents that have yet to finish this round.
        self.exploration: Exploration | None = None
        explorer, schedule = explorer_for(experiment), schedule_for(method, settings)
        if schedule and not isinstance(explorer, CannotExplore):
            self.exploration = self._new_exploration(explorer, schedule)
        self.first.exploration = self.exploration

    def _new_exploration(
        self, explorer: ImitatingLearner, schedule: ExplorationSchedule
    ) -> "Exploration":
        from jaxcur.exploration.exploration import Exploration

        seed = [*self._start.seeds[0], 1]
        return Exploration(explorer, self._plan.tasks, self.first.teacher, schedule, seed)

    def _new_agent(self, method: str | MakeMethod) -> Trainee:
        seed = int(self._start.seeds[0, 0])
        return Trainee(self.teaching._replace(method=method), seed, self._session_drawing_from)

    def _session_drawing_from(self, buffer: TaskBuffer) -> Session:
        return self._learner.session(self._start._replace(buffers=[buffer]))

    @property
    def first(self) -> Trainee:
        return next(iter(self.agents.values()))

    def spare_session(self) -> Session:
        """Returns an untrained agent, which can be given the arrays of any other."""
        return self._learner.session(self.first.session.start)

    def start_from(self, demos: Demos, record: RunRecord) -> None:
        """Gives the demonstrations to an agent that imitates, if there is one."""
        if not self.exploration:
            return
        self.exploration.start_from(demos, self._final)
        name = next(iter(self.agents))
        if self.is_race:
            self._split_off_explorer(record)
            name = self.leader = EXPLORING
        self._count_exploration(record, name, demos.steps)

    def _split_off_explorer(self, record: RunRecord) -> None:
        """The agent that has explored so far goes on to imitate, and a copy takes its old place."""
        name, explorer = next(iter(self.agents.items()))
        self.agents[name] = copy = self._new_agent(self.teaching.method)
        copy.from_arrays(explorer.to_arrays())
        explorer.standing.begin_imitating()
        self.agents[EXPLORING] = explorer
        record.agents[EXPLORING] = AgentRecord(latest_return=record.agents[name].latest_return)

    def _count_exploration(self, record: RunRecord, name: str, steps: int) -> None:
        record.steps += steps
        record.exploration_steps += steps
        self.agents[name].standing.steps += steps

    def train(self, record: RunRecord, next_evaluation: Callable[[str], int]) -> list[LogEntry]:
        """Goes on with the round until it ends, an evaluation is due or the budget is spent.

        Args:
          record: Of the run. It gets the steps.
          next_evaluation: From an agent's name, to its own steps at its next evaluation.

        Returns:
          A line of the log for each agent that has finished its interval.
        """
        self._turns = self._turns or self._next_round(record)
        size, left = self._learner.rollout_steps, self._plan.length - record.steps
        lengths = dict[str, int]()
        for name in self._turns:
            agent = self.agents[name]
            rollouts = math.ceil((next_evaluation(name) - agent.standing.steps) / size)
            steps = min(size * min(rollouts, left // size), agent.next_update - agent.learned)
            if steps:
                lengths[name], left = steps, left - steps
        before = {name: self.agents[name].learned for name in lengths}
        calls = [functools.partial(self.agents[name].learn, lengths[name]) for name in lengths]
        practices = dict(zip(lengths, self._side_by_side(calls), strict=True))
        for name in lengths:
            taken = self.agents[name].learned - before[name]
            record.steps += taken
            record.agents[name].steps += taken
            self.note_divergence(record, name)
        entries = []
        for name, practice in practices.items():
            if practice:
                self._turns = [each for each in self._turns if each != name]
                entry = self.log_entry("training", record, name)
                entry |= self.agents[name].log_fields(practice, self._final.name)
                if self.agents[name].exploration and not record.agents[name].diverged:
                    entry |= self._explore(record, name)
                entries.append(entry)
        return entries

    def log_entry(self, kind: str, record: RunRecord, name: str) -> LogEntry:
        """Returns the first fields of a line of the log."""
        return {"kind": kind, "steps": record.steps} | ({"agent": name} if self.is_race else {})

    def note_divergence(self, record: RunRecord, name: str) -> None:
        """An agent whose weights have diverged drops out. The run ends with the last one."""
        if not self.agents[name].session.has_diverged():
            return
        record.agents[name].diverged = True
        self._turns = [each for each in self._turns if each != name]
        sound = [each for each, own in record.agents.items() if not own.diverged]
        record.diverged = not sound
        if sound and self.leader == name:
            self.leader = sound[0]

    def _next_round(self, record: RunRecord) -> list[str]:
        if not self.is_race:
            return list(self.agents)
        standings = {
            name: agent.standing
            for name, agent in self.agents.items()
            if not record.agents[name].diverged
        }
        race, is_solved = Race(standings, self._threshold), record.solved_at is not None
        if self.exploration:
            self.exploration.schedule.follow(
                is_needed=not is_solved and self._needs_exploring(race, record),
                has_signal=race.has_signal,
            )
        leaders = [race.best()] if is_solved else race.leaders()
        self.leader = leaders[0]
        turns = []
        for name, standing in standings.items():
            standing.credit += 1 if name in leaders else FOLLOWERS_SHARE
            if standing.credit >= 1:
                standing.credit -= 1
                turns.append(name)
        return turns

    def _needs_exploring(self, race: Race, record: RunRecord) -> bool:
        """Once it has found a solution, it goes on with the exploring agent's own turns."""
        return record.exploration.solutions > 0 or race.needs_exploring(
            reports_success=not self.first.teacher.scores_returns,
            is_continuous=self._final.spec.action_bounds is not None,
        )

    def _side_by_side(
        self, calls: Sequence[Callable[[], Practice | None]]
    ) -> list[Practice | None]:
        """Agents share nothing, so their results do not depend on which way is taken."""
        if len(calls) > 1 and not self._resources.holds_gil:
            if self._resources.runs_side_by_side() > 1:
                return jax_settings.run_together(calls)
            if self._cores > 1:
                return jax_settings.run_in_threads(calls)
        return [call() for call in calls]

    def _explore(self, record: RunRecord, name: str) -> LogEntry:
        """Explores, imitates the solutions, and returns what that adds to the log."""
        agent, exploration = self.agents[name], self.exploration
        assert exploration and isinstance(agent.session, ImitatingSession)
        left = self._plan.length - record.steps
        steps, found = exploration.explore(agent.session, agent.learned, self.teaching.every, left)
        self._count_exploration(record, name, steps)
        if self.is_race and EXPLORING not in self.agents and exploration.has_solutions:
            self._split_off_explorer(record)
        exploration.imitate(agent.session)
        if not steps:
            return {}
        exploration.write_down(record.exploration, record.steps, found)
        return {"steps": record.steps, "exploration_steps": steps, "solutions": len(found)}

    def close(self) -> None:
        for agent in self.agents.values():
            agent.session.finish()

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"round/leader": np.array(self.leader), "round/turns": np.array(self._turns, str)}
        for name, agent in self.agents.items():
            arrays |= prefixed(prefix_of(name, list(self.agents)), agent.to_arrays())
        if self.exploration:
            arrays |= prefixed("exploration/", self.exploration.to_arrays())
        return arrays

    def from_arrays(self, arrays: Arrays, record: RunRecord) -> None:
        if EXPLORING in record.agents and EXPLORING not in self.agents:
            name = next(iter(self.agents))
            self.agents[EXPLORING] = self.agents[name]
            self.agents[name] = self._new_agent(self.teaching.method)
        for name, agent in self.agents.items():
            agent.from_arrays(within(prefix_of(name, list(self.agents)), arrays))
        if self.exploration:
            self.exploration.from_arrays(within("exploration/", arrays))
        self.leader, self._turns = str(arrays["round/leader"]), arrays["round/turns"].tolist()


def prefix_of(name: str, agents: Sequence[str]) -> str:
    """Returns what stands before the names of an agent's arrays in a checkpoint."""
    return "" if name == agents[0] else f"{name}/"
