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
from jaxcur.teachers.method import MakeMethod
from jaxcur.teachers.names import EXPLORING
from jaxcur.teachers.sampler import SamplerSettings
from jaxcur.training.race import Race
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

    Args:
      experiment: As `for_training` returns it.
      settings: The settings of the training loop.
      method: The run's teacher.
      trial: The number of the trial, which decides the seeds.
      init: A policy from which the agents start.
      env_workers: Processes that may step Python environments.
      cores: How many cores the run may keep busy. The result is the same for any number.

    Attributes:
      agents: The agents by name. Exploration begins from the first.
      teaching: The settings of the first agent's teacher. Another's differ only in the method.
      is_race: Whether `Race` decides which agents train in a round.
      exploration: The run's search for solutions, or None if the run never explores.
    """

    def __init__(
        self,
        experiment: Experiment,
        settings: LoopSettings,
        method: str | MakeMethod,
        trial: int,
        *,
        init: Archive | None = None,
        env_workers: "EnvWorkers | None" = None,
        cores: int = 1,
    ) -> None:
        self.experiment = experiment
        self.settings = settings
        self.trial = trial
        self.is_race = is_race(method, settings)
        self._learner = experiment.base_learner
        self._resources = self._learner.resources
        self._final = experiment.family.final
        self._threshold = experiment.goals.threshold
        self._cores = cores

        teaching, self._plan = teacher_and_plan(experiment, method, settings)
        # A trial has the same seed under every teacher.
        names = "\n".join(task.name for task in experiment.family.tasks)
        seeds = trial_seeds(experiment.seed, names, [trial])
        lengths = np.array([experiment.total_steps])
        self._start = SessionStart(
            self._plan, [None], seeds, lengths, policy=init, env_workers=env_workers
        )
        teachings = {
            name: teaching._replace(method=agents_method)
            for name, agents_method in first_agents(experiment, method, settings).items()
        }
        self._first_name = next(iter(teachings))
        self.teaching = teachings[self._first_name]
        self.agents = {name: self._new_agent(teachings[name]) for name in teachings}
        self._leader = list(self.agents)[-1]
        self._turns: list[str] = []  # The agents that have yet to finish this round.

        self.exploration: Exploration | None = None
        explorer = explorer_for(experiment)
        schedule = schedule_for(method, settings)
        if schedule and not isinstance(explorer, CannotExplore):
            self.exploration = self._new_exploration(explorer, schedule)

    def _new_exploration(
        self, explorer: ImitatingLearner, schedule: ExplorationSchedule
    ) -> "Exploration":
        from jaxcur.exploration.exploration import Exploration

        seed = [*self._start.seeds[0], 1]
        return Exploration(explorer, self._plan.tasks, self.first.teacher, schedule, seed)

    def _new_agent(self, teaching: SamplerSettings) -> Trainee:
        return Trainee(teaching, int(self._start.seeds[0, 0]), self._session_drawing_from)

    def _session_drawing_from(self, buffer: TaskBuffer) -> Session:
        return self._learner.session(self._start._replace(buffers=[buffer]))

    @property
    def first(self) -> Trainee:
        """The taught agent, or the only agent with which the run began."""
        return self.agents[self._first_name]

    @property
    def leader(self) -> str:
        """The name of the agent whose evaluations make the run's learning curve."""
        return self._leader

    def note_solved_by(self, name: str) -> None:
        """Gives the lead to the agent that has just solved the task."""
        self._leader = name

    def _exploration_of(self, name: str) -> "Exploration | None":
        """Returns the exploration if this agent guides it and imitates its solutions.

        The first agent does so, until the exploring agent is split off from it.
        """
        guide = EXPLORING if EXPLORING in self.agents else self._first_name
        return self.exploration if name == guide else None

    def spare_session(self) -> Session:
        """Returns an untrained agent, which can be given the arrays of any other."""
        return self._learner.session(self.first.session.start)

    def start_from(self, demos: Demos, record: RunRecord) -> None:
        """Gives the demonstrations to an agent that imitates, if there is one."""
        if not self.exploration:
            return
        self.exploration.start_from(demos, self._final)
        if self.is_race:
            self._split_off_explorer(record)
            self._leader = EXPLORING
        self._count_exploration(record, self._leader, demos.steps)

    def _split_off_explorer(self, record: RunRecord) -> None:
        """Splits the one agent into two.

        The agent that has explored so far goes on to imitate, and a copy takes its old name.
        """
        self._add_explorer()
        explorer = self.agents[EXPLORING]
        self.first.from_arrays(explorer.to_arrays())
        explorer.standing.begin_imitating()
        latest_return = record.agents[self._first_name].latest_return
        record.agents[EXPLORING] = AgentRecord(latest_return=latest_return)

    def _add_explorer(self) -> None:
        """Renames the first agent, whose teacher the exploration holds, and makes a new first."""
        self.agents[EXPLORING] = self.first
        self.agents[self._first_name] = self._new_agent(self.teaching)

    def _count_exploration(self, record: RunRecord, name: str, steps: int) -> None:
        """Adds steps of exploration to the run's steps, and to this agent's."""
        record.steps += steps
        record.exploration_steps += steps
        self.agents[name].standing.add_steps(steps)

    def train(self, record: RunRecord, next_evaluation: Callable[[str], int]) -> list[LogEntry]:
        """Goes on with the round until it ends, an evaluation is due or the budget is spent.

        Args:
          record: The run's record, to which the steps are added.
          next_evaluation: Maps an agent's name to that agent's steps at its next evaluation.

        Returns:
          A line of the log for each agent that has finished its interval.
        """
        self._turns = self._turns or self._next_round(record)
        lengths = self._lengths_of_turns(record, next_evaluation)
        learned_before = {name: self.agents[name].learned for name in lengths}
        calls = [
            functools.partial(self.agents[name].learn, steps, self._exploration_of(name))
            for name, steps in lengths.items()
        ]
        practices = dict(zip(lengths, self._side_by_side(calls), strict=True))
        for name in lengths:
            taken = self.agents[name].learned - learned_before[name]
            record.steps += taken
            record.agents[name].steps += taken
            self.note_divergence(record, name)
        entries = []
        for name, practice in practices.items():
            if practice:
                self._end_turn(name)
                entry = self.log_entry("training", record, name)
                entry |= self.agents[name].log_fields(practice, self._final.name)
                exploration = self._exploration_of(name)
                if exploration and not record.agents[name].diverged:
                    entry |= self._explore(exploration, record, name)
                entries.append(entry)
        return entries

    def _lengths_of_turns(
        self, record: RunRecord, next_evaluation: Callable[[str], int]
    ) -> dict[str, int]:
        """Returns how many steps each agent learns for now. An agent with none is left out."""
        rollout = self._learner.rollout_steps
        left = self._plan.length - record.steps
        lengths = {}
        for name in self._turns:
            agent = self.agents[name]
            rollouts = math.ceil((next_evaluation(name) - agent.steps) / rollout)
            steps = min(rollout * min(rollouts, left // rollout), agent.next_update - agent.learned)
            if steps:
                lengths[name] = steps
                left -= steps
        return lengths

    def _end_turn(self, name: str) -> None:
        self._turns = [other for other in self._turns if other != name]

    def log_entry(self, kind: str, record: RunRecord, name: str) -> LogEntry:
        """Returns the first fields of a line of the log."""
        return {"kind": kind, "steps": record.steps} | ({"agent": name} if self.is_race else {})

    def note_divergence(self, record: RunRecord, name: str) -> None:
        """Drops the agent if its weights have diverged. The run ends when no agent is left."""
        if not self.agents[name].session.has_diverged():
            return
        record.agents[name].diverged = True
        self._end_turn(name)
        sound = [other for other, agent in record.agents.items() if not agent.diverged]
        record.diverged = not sound
        if sound and self._leader == name:
            self._leader = sound[0]

    def _next_round(self, record: RunRecord) -> list[str]:
        """Chooses the leader, and returns the names of the agents that train in the new round."""
        if not self.is_race:
            return list(self.agents)
        standings = {
            name: agent.standing
            for name, agent in self.agents.items()
            if not record.agents[name].diverged
        }
        race = Race(
            standings, self._threshold, are_solutions_reliable=self._are_solutions_reliable()
        )
        is_solved = record.solved_at is not None
        if self.exploration:
            self.exploration.schedule.follow(
                is_needed=not is_solved and self._needs_exploring(race, record),
                has_signal=race.has_signal,
            )
        leaders = [race.best()] if is_solved else race.leaders()
        self._leader = leaders[0]
        shares = race.shares(leaders)
        turns = []
        for name, standing in standings.items():
            if standing.claim_turn(shares[name]):
                turns.append(name)
        return turns

    def _are_solutions_reliable(self) -> bool:
        """Whether the actions are discrete, and no solution has been seen to depend on chance."""
        if not self.exploration or self._final.spec.action_bounds is not None:
            return False
        return not self.exploration.schedule.has_chance

    def _needs_exploring(self, race: Race, record: RunRecord) -> bool:
        """Whether to explore. After a first solution, the exploring agent's turns always do."""
        return record.exploration.solutions > 0 or race.needs_exploring(
            reports_success=not self.first.teacher.scores_returns,
            is_continuous=self._final.spec.action_bounds is not None,
        )

    def _side_by_side(
        self, calls: Sequence[Callable[[], Practice | None]]
    ) -> list[Practice | None]:
        """Returns the calls' results, from one batch on a GPU, from threads, or one by one.

        Agents share nothing, so the results do not depend on which way is taken.
        """
        if len(calls) > 1 and not self._resources.holds_gil:
            if self._resources.runs_side_by_side() > 1:
                return jax_settings.run_together(calls)
            if self._cores > 1:
                return jax_settings.run_in_threads(calls)
        return [call() for call in calls]

    def _explore(self, exploration: "Exploration", record: RunRecord, name: str) -> LogEntry:
        """Explores, imitates the solutions, and returns what that adds to the log."""
        agent = self.agents[name]
        assert isinstance(agent.session, ImitatingSession)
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
        """Ends the session of each agent."""
        for agent in self.agents.values():
            agent.session.finish()

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the state of the round, the agents and the exploration, for a checkpoint."""
        arrays = {"round/leader": np.array(self._leader), "round/turns": np.array(self._turns, str)}
        for name, agent in self.agents.items():
            arrays |= prefixed(prefix_of(name, list(self.agents)), agent.to_arrays())
        if self.exploration:
            arrays |= prefixed("exploration/", self.exploration.to_arrays())
        return arrays

    def from_arrays(self, arrays: Arrays, record: RunRecord) -> None:
        """Restores the state from a checkpoint's arrays, with the agents that its record names."""
        if EXPLORING in record.agents and EXPLORING not in self.agents:
            self._add_explorer()
        for name, agent in self.agents.items():
            agent.from_arrays(within(prefix_of(name, list(self.agents)), arrays))
        if self.exploration:
            self.exploration.from_arrays(within("exploration/", arrays))
        self._leader = str(arrays["round/leader"])
        self._turns = arrays["round/turns"].tolist()


def prefix_of(name: str, agents: Sequence[str]) -> str:
    """Returns what stands before the names of an agent's arrays in a checkpoint."""
    return "" if name == agents[0] else f"{name}/"
