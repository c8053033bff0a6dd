"""The training loop: evaluate whichever agent is due, and else train, until the run is over.

At the end, `diagnosis` says where the run has got to, and what to try next.
"""

from collections.abc import Iterator

import cloudpickle
import numpy as np

from jaxcur.errors import InputError
from jaxcur.exploration.solutions import Demos
from jaxcur.learners.interface import SavesPolicies
from jaxcur.storage.policy import policy_bytes
from jaxcur.storage.training_folder import Checkpoint
from jaxcur.teachers.names import EXPLORING, PLAIN, TAUGHT
from jaxcur.teachers.sampler import TaskSampler
from jaxcur.teachers.status import status_of
from jaxcur.training.best_agents import BestAgents
from jaxcur.training.evaluation import TargetEvaluation
from jaxcur.training.record import AgentAt, AgentRecord, Measurement, RunRecord
from jaxcur.training.settings import CannotExplore, explorer_for, last_start
from jaxcur.training.team import LogEntry, Team


class TrainingLoop:
    """One trial of one teacher, until the target is solved or the budget is spent.

    Args:
      team: The run's agents, which have not trained yet.
      demos: Solutions for an agent to imitate from the start.

    Attributes:
      record: All that has been measured so far.
    """

    def __init__(self, team: Team, demos: Demos | None = None) -> None:
        self.team = team
        self._experiment = team.experiment
        self._last_start = last_start(team.experiment)
        self._evaluation = TargetEvaluation(
            team.experiment, team.settings, team.trial, team.teaching.every
        )
        self._best_agents = BestAgents()
        agents = {name: AgentRecord() for name in team.agents}
        self.record = RunRecord(agents=agents, is_race=team.is_race)
        if demos:
            team.start_from(demos, self.record)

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

        scored = len(record.held_out)
        if record.best and record.chosen_at != record.steps:
            self._choose_agent()
        record.explanation = diagnosis(self.team, record)
        if len(record.held_out) > scored:
            entry = self.team.log_entry("end", record, record.winner)
            yield [entry | {"confirmed_return": record.final_return}]

    def _choose_agent(self) -> None:
        """Chooses among the best agents and the leader, and scores the winner on new episodes."""
        record, team = self.record, self.team
        last = {}
        if not record.diverged:
            last[AgentAt(record.steps, team.leader)] = team.agents[team.leader].session
        self._best_agents.choose(record, self._evaluation, team.spare_session(), last)

    def _next_evaluation(self, name: str) -> int:
        """Returns how many steps the agent itself will have had at its next evaluation."""
        evaluated_at = self.team.agents[name].evaluated_at
        return self._evaluation.next_after(evaluated_at, self.record.evaluations_of(name))

    def _due_for_evaluation(self, is_over: bool) -> str | None:
        """Returns the name of an agent that is to be evaluated now, or None.

        Each agent has a schedule in its own steps, and a last evaluation when the run ends.
        """
        record, leader = self.record, self.team.leader
        if not is_over and record.steps > self._last_start:
            return leader
        for name in dict.fromkeys([leader, *self.team.agents]):
            agent = self.team.agents[name]
            due = agent.evaluated_at + 1 if is_over else self._next_evaluation(name)
            if agent.steps >= due and not record.agents[name].diverged:
                return name
        return None

    def _evaluate(self, name: str, *, may_test: bool) -> LogEntry:
        """Evaluates an agent, tests it if it may have solved the task, and returns a log line."""
        record, evaluation = self.record, self._evaluation
        session = self.team.agents[name].session
        measured = self._measure(name)
        entry = self.team.log_entry("evaluation", record, name) | {"return": measured.mean_return}
        is_sound = not record.agents[name].diverged
        passed = False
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
            record.solved_at = record.steps
            self.team.note_solved_by(name)
        return entry

    def _measure(self, name: str) -> Measurement:
        """Plays an evaluation, and adds its mean return to the curve that the race judges."""
        record = self.record
        agent = self.team.agents[name]
        agent_at = AgentAt(record.steps, name)
        # Agents begin alike, so one evaluation serves all. The spread of the returns shows whether
        # there is a signal.
        is_shared = len(self.team.agents) > 1 and not record.evaluations
        if is_shared:
            measured, returns = self._evaluation.measure_episodes(agent.session, agent_at)
        else:
            measured = self._evaluation.measure(agent.session, agent_at)
            returns = np.empty(0)
        agent.check_numbers(measured.mean_return)
        self.team.note_divergence(record, name)
        for evaluated in self.team.agents if is_shared else [name]:
            trainee = self.team.agents[evaluated]
            was_due = trainee.steps >= self._next_evaluation(evaluated)
            trainee.note_evaluation(measured.mean_return, returns, was_due=was_due)
            record.agents[evaluated].latest_return = measured.mean_return
        return measured

    def agent_file(self, *, last: bool = False) -> bytes:
        """Returns the best agent as a policy file or, with `last`, the current leader.

        A user's own agent is pickled.
        """
        learner = self._experiment.base_learner
        session = self.team.spare_session()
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
        """Ends the session of each agent."""
        self.team.close()

    def checkpoint(self, log_entries: int) -> Checkpoint:
        """Returns the run's whole state, at a moment when its log has so many entries."""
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


def diagnosis(team: Team, record: RunRecord) -> str:
    """Returns the `explanation` of a run that has ended and has chosen its agent."""
    if record.diverged:
        return "The weights diverged; lower the step size."
    teacher = team.agents[record.winner].teacher
    has_plain_won = record.winner == PLAIN and TAUGHT in record.agents
    if record.solved_at is not None:
        if has_plain_won:
            return "Plain training solved it, so the easier variants may not be needed."
        return _teachers_status(teacher, record)
    if has_plain_won and not record.is_flat:
        family = team.experiment.family.family
        # In a target of many tasks, the status says which of them are lost.
        parts = [] if family.target.is_one_task else [_teachers_status(teacher, record)]
        parts += [_trend(record), "With --teacher=none, plain training gets all the steps."]
        if family.is_ordered.any():
            parts.append("Variants help only if what wins in them also wins in the final task.")
        return " ".join(parts)
    if team.exploration and not _is_taught_ahead_of_exploring(record):
        stuck = team.exploration.explanation(record.exploration, record.exploration_steps)
        if stuck:
            return stuck
    status = _teachers_status(team.first.teacher if record.winner == PLAIN else teacher, record)
    # A learner that cannot imitate never explores, so that needs no explanation.
    explorer = explorer_for(team.experiment)
    if team.is_race and isinstance(explorer, CannotExplore) and explorer.is_about_tasks:
        status += f" It did not explore, because that {explorer.reason}."
    return status


def _is_taught_ahead_of_exploring(record: RunRecord) -> bool:
    """Whether the run chose the taught agent, and its latest return beats the exploring agent's.

    Advice about exploration would then describe an agent that the user does not get.
    """
    if record.winner != TAUGHT or EXPLORING not in record.agents:
        return False
    return record.agents[TAUGHT].latest_return > record.agents[EXPLORING].latest_return


def _teachers_status(teacher: TaskSampler, record: RunRecord) -> str:
    """Says how far the teacher has come through the family, and what may help."""
    history = teacher.history
    is_unsolved = record.solved_at is None
    if teacher.scores_returns and history.family.size == 1 and is_unsolved:
        # Scores that only rescale one task's returns say nothing more than the returns do.
        if _is_rising(record):
            return _trend(record)
        return f"{_trend(record)} Easier variants, or other settings under [agent], may help."
    status = status_of(
        history, knows_wins=teacher.knows_wins, counts_successes=teacher.counts_successes
    )
    if teacher.scores_returns:
        return (
            f"{status.explanation} These scores come from returns; for a clearer signal, set "
            "success under [metrics]."
        )
    if status.is_won and is_unsolved:
        return f"{status.explanation} Its return needs more steps, or a lower threshold."
    return status.explanation


def _is_rising(record: RunRecord) -> bool:
    """Whether the run's best evaluation was in its last quarter."""
    steps, returns = record.curve
    return bool(steps[returns.argmax()] > 0.75 * record.steps)


def _trend(record: RunRecord) -> str:
    """Says whether the run was still improving at its end."""
    if _is_rising(record):
        return "Its best evaluation was in the last quarter of the run, so more steps may help."
    return "The last quarter of the run gave no better evaluation."
