"""The training loop: evaluate whichever agent is due, and else train, until the run is over."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import cloudpickle
import numpy as np

from jaxcur.errors import InputError
from jaxcur.experiments.experiment import Experiment
from jaxcur.exploration.solutions import Demos
from jaxcur.learners.interface import (
    SavesPolicies,
)
from jaxcur.storage.archive import Archive
from jaxcur.storage.policy import policy_bytes
from jaxcur.storage.training_folder import Checkpoint
from jaxcur.teachers.kinds import MakeMethod
from jaxcur.training.best_agents import BestAgents
from jaxcur.training.diagnosis import diagnosis
from jaxcur.training.evaluation import TargetEvaluation
from jaxcur.training.record import AgentAt, AgentRecord, Measurement, RunRecord
from jaxcur.training.settings import LoopSettings, last_start
from jaxcur.training.team import LogEntry, Team

if TYPE_CHECKING:
    from jaxcur.parallel.env_workers import EnvWorkers


class TrainingLoop:
    """One trial of one teacher, until the target is solved or the budget is spent.

    Args:
      init: A policy from which the agents start.
      env_workers: Processes that may step Python environments.
      cores: How many cores the run may keep busy. The result is the same for any number.
    """

    def __init__(
        self,
        experiment: Experiment,
        settings: LoopSettings,
        method: str | MakeMethod,
        trial: int,
        *,
        init: Archive | None = None,
        demos: Demos | None = None,
        env_workers: "EnvWorkers | None" = None,
        cores: int = 1,
    ) -> None:
        self.team = Team(
            experiment, settings, method, trial, init=init, env_workers=env_workers, cores=cores
        )
        self._experiment, self._last_start = experiment, last_start(experiment)
        self._evaluation = TargetEvaluation(experiment, settings, trial, self.team.teaching.every)
        self._best_agents = BestAgents()
        agents = {name: AgentRecord() for name in self.team.agents}
        self.record = RunRecord(agents=agents, is_race=self.team.is_race)
        if demos:
            self.team.start_from(demos, self.record)

    def run(self, *, keep_going: bool) -> Iterator[list[LogEntry]]:
        """Trains, and yields lines of its log. A checkpoint can be made after any yield."""
        record = self.record
        while True:
            is_over = record.is_over(self._last_start, keep_going)
            if name := self._due_for_evaluation(is_over):
                yield [self._evaluate(name, may_test=keep_going or record.solved_at is None)]
            elif is_over:
                break
            elif entries := self.team.train(record, self._next_evaluation):
                yield entries

        # Choose among the best agents, and score the winner on episodes that had no part in that.
        scored, leader = len(record.held_out), self.team.leader
        if record.best and record.chosen_at != record.steps:
            last = {AgentAt(record.steps, leader): self.team.agents[leader].session}
            spare = self.team.spare_session()
            self._best_agents.choose(
                record, self._evaluation, spare, {} if record.diverged else last
            )
        record.explanation = diagnosis(self._experiment, self.team, record)
        if len(record.held_out) > scored:
            entry = self.team.log_entry("end", record, record.winner)
            yield [entry | {"confirmed_return": record.final_return}]

    def _next_evaluation(self, name: str) -> int:
        """Returns how many steps of its own the agent will have had at its next evaluation."""
        evaluated_at = self.team.agents[name].evaluated_at
        return self._evaluation.next_after(evaluated_at, self.record.evaluations_of(name))

    def _due_for_evaluation(self, is_over: bool) -> str | None:
        """Each agent has a schedule in its own steps, and a last evaluation when the run ends."""
        record, leader = self.record, self.team.leader
        if not is_over and record.steps > self._last_start:
            return leader
        for name in dict.fromkeys([leader, *self.team.agents]):
            agent = self.team.agents[name]
            due = agent.evaluated_at + 1 if is_over else self._next_evaluation(name)
            if agent.standing.steps >= due and not record.agents[name].diverged:
                return name
        return None

    def _evaluate(self, name: str, *, may_test: bool) -> LogEntry:
        """Evaluates an agent, tests it if it may have solved the task, and returns a log line."""
        record, evaluation, session = self.record, self._evaluation, self.team.agents[name].session
        measured = self._measure(name)
        entry = self.team.log_entry("evaluation", record, name) | {"return": measured.mean_return}
        is_sound, passed = not record.agents[name].diverged, False
        if is_sound or not record.best:
            self._best_agents.consider(record, measured, session, is_confirmed=False)
        if is_sound and may_test and evaluation.is_worth_a_test(measured, record):
            tested, passed = evaluation.confirm(session, measured, record)
            record.confirmations.append(tested)
            entry |= {"confirmed_return": tested.mean_return, "passed": passed}
            if passed:
                self._best_agents.consider(record, tested, session, is_confirmed=True)
        has_solved = passed and record.solved_at is None
        record.add_evaluation(measured, on_curve=has_solved or name == self.team.leader)
        if has_solved:
            record.solved_at, self.team.leader = record.steps, name
        return entry

    def _measure(self, name: str) -> Measurement:
        """Plays an evaluation, and adds its mean return to the curve that the race judges."""
        record, agent = self.record, self.team.agents[name]
        at, returns = AgentAt(record.steps, name), np.empty(0)
        # Agents begin alike, so one evaluation serves all. Its spread shows if there is a signal.
        is_shared = len(self.team.agents) > 1 and not record.evaluations
        if is_shared:
            measured, returns = self._evaluation.measure_episodes(agent.session, at)
        else:
            measured = self._evaluation.measure(agent.session, at)
        agent.check_numbers(measured.mean_return)
        self.team.note_divergence(record, name)
        for each in self.team.agents if is_shared else [name]:
            own = self.team.agents[each]
            # A last evaluation out of turn must not steer a run that is later extended.
            if own.standing.steps >= self._next_evaluation(each):
                own.standing.evaluations.add(own.standing.steps, measured.mean_return)
            own.standing.tell(returns, np.empty(0))
            own.evaluated_at = own.standing.steps
            record.agents[each].latest_return = measured.mean_return
        return measured

    def agent_file(self, *, last: bool = False) -> bytes:
        """Returns the best agent as a policy file or, with `last`, the current leader.

        A user's own agent is pickled.
        """
        learner, session = self._experiment.base_learner, self.team.spare_session()
        if last:
            session.from_arrays(self.team.agents[self.team.leader].session.agent_arrays())
        else:
            session.from_arrays(self._best_agents.best(self.record))
        ((_, (agents,), curve),) = session.finish()
        if not isinstance(learner, SavesPolicies):
            agent = agents[0]  # A `PythonLearner` keeps its agents pickled.
            return agent if isinstance(agent, bytes) else cloudpickle.dumps(agent)
        policy = learner.policy(agents, self._experiment.family.final)
        return policy_bytes(policy, diverged=bool(curve.diverged[0]))

    def close(self) -> None:
        self.team.close()

    def checkpoint(self, log_entries: int) -> Checkpoint:
        return Checkpoint(
            arrays=self.team.to_arrays() | self._best_agents.to_arrays(self.record),
            record=self.record.to_json(),
            log_entries=log_entries,
            left_out=self.team.teaching.listing.family.left_out,
        )

    def resume(self, checkpoint: Checkpoint) -> None:
        """Restores the run from a checkpoint, which may have been made with another budget."""
        self.record = RunRecord.from_json(checkpoint.record)
        try:
            self.team.from_arrays(checkpoint.arrays, self.record)
        except (KeyError, ValueError) as error:
            raise InputError(
                f"the checkpoint does not fit the agent ({error!r}), so the code of the domain or "
                "the learner has changed; choose another folder"
            ) from None
        self._best_agents.from_arrays(checkpoint.arrays, self.record)
