"""The training loop: propose tasks, act and learn, tell the teacher, explore, and evaluate."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from jaxcur.errors import InputError, NotFinite
from jaxcur.experiments.experiment import Experiment
from jaxcur.exploration.solutions import Demos
from jaxcur.learners.seeds import trial_seeds
from jaxcur.learners.session import NEVER, Session, SessionStart
from jaxcur.storage.archive import Archive, Arrays, prefixed, within
from jaxcur.storage.checkpoint import Checkpoint
from jaxcur.storage.policy import policy_bytes
from jaxcur.tasks.buffer import Episodes
from jaxcur.teachers.kinds import MakeMethod
from jaxcur.teachers.names import DEFAULT_METHOD
from jaxcur.teachers.sampler import TaskSampler
from jaxcur.teachers.status import status_of
from jaxcur.training.evaluation import TargetEvaluation
from jaxcur.training.race import CANDIDATES
from jaxcur.training.record import Candidate, Measurement, RunRecord
from jaxcur.training.settings import (
    LoopSettings,
    last_start,
    obstacle_to_exploring,
    schedule_for,
    teacher_and_plan,
)
from jaxcur.training.task_counts import episodes_by_task

if TYPE_CHECKING:
    from jaxcur.exploration.exploration import Exploration
    from jaxcur.learners.ppo.session import PpoSession
    from jaxcur.parallel.env_workers import EnvWorkers

LogEntry = dict[str, Any]


class TrainingLoop:
    """One agent under one teacher, until the target is solved or the budget is spent."""

    def __init__(
        self,
        experiment: Experiment,
        settings: LoopSettings,
        method: str | MakeMethod,
        trial: int,
        init: Archive | None = None,
        demos: Demos | None = None,
        env_workers: "EnvWorkers | None" = None,
    ) -> None:
        self._teaching, self._plan = teacher_and_plan(experiment, method, settings)
        # A trial has the same seed under every teacher.
        names = "\n".join(task.name for task in experiment.family.tasks)
        seeds = trial_seeds(experiment.seed, names, [trial])
        self._teacher = TaskSampler(self._teaching, int(seeds[0, 0]))
        lengths, buffers = np.array([experiment.total_steps]), [self._teacher.buffer]
        self._start = SessionStart(
            self._plan,
            [None],
            seeds,
            lengths,
            buffers=buffers,
            policy=init,
            env_workers=env_workers,
        )
        self._learner, self._target = experiment.base_learner, experiment.family.final
        self._agent = self._learner.session(self._start)
        self._evaluation = TargetEvaluation(experiment, settings, trial, self._teaching.every)
        self.record, self._next_update = RunRecord(), self._teaching.every
        self._kept: dict[int, Arrays] = {}  # The candidates and the best agent, by their steps.
        self._last_start, self._exploration = last_start(experiment), None
        is_barred = method == DEFAULT_METHOD and self._learner.kind == "ppo"
        obstacle = is_barred and obstacle_to_exploring(experiment)
        self._unexplored = f" It did not explore, because that {obstacle}." if obstacle else ""
        if schedule := schedule_for(experiment, method, settings):
            from jaxcur.exploration.exploration import Exploration

            given: Any = self._learner, self._plan.tasks, self._teacher, schedule, [*seeds[0], 1]
            self._exploration = Exploration(*given)
            if demos:
                self._exploration.start_from(demos, self._target)
                self.record.steps = self.record.exploration_steps = demos.steps

    def run(self, *, keep_going: bool) -> Iterator[LogEntry]:
        """Trains, and yields the entries of its log. A checkpoint can be made after any of them."""
        agent, teacher, exploration = self._agent, self._teacher, self._exploration
        evaluation, record = self._evaluation, self.record

        while not record.is_over(self._last_start, keep_going):
            due, learned = evaluation.next_after(record), record.steps - record.exploration_steps
            if record.steps < due and record.steps <= self._last_start:
                # Propose: each episode that begins from now on takes its task from this buffer.
                agent.buffers = [teacher.buffer]

                # Act and learn.
                stop = np.array([min(learned + self._whole_rollouts(due), self._next_update)])
                steps, _, (ended,) = agent.advance(stop, np.array([NEVER]))
                record.steps += (taken := int(steps[0]) - learned)
                self._check_numbers(ended.returns)

                # Tell the teacher how each episode went.
                teacher.tell(ended)
                if exploration:
                    exploration.tell(ended)
                if learned + taken >= self._next_update:
                    self._next_update += self._teaching.every
                    entry = self._training_entry(*teacher.update())

                    # Explore, and imitate the solutions.
                    if exploration and not record.diverged:
                        entry |= self._explore(exploration)
                    yield entry
                continue

            # Evaluate. A mean that reaches the threshold has to pass a test on new episodes.
            record.evaluations.append(measured := evaluation.measure(agent, record.steps))
            self._check_numbers(measured.mean_return)
            entry = {"kind": "evaluation", "steps": record.steps, "return": measured.mean_return}
            self._keep_if_good(measured, is_confirmed=False)
            if not record.diverged and evaluation.is_worth_a_test(record):
                measured, passed = evaluation.confirm(agent, record)
                record.confirmations.append(measured)
                entry |= {"confirmed_return": measured.mean_return, "passed": passed}
                if passed:
                    self._keep_if_good(measured, is_confirmed=True)
                    if record.solved_at is None:
                        record.solved_at = record.steps
            yield entry

        # Choose among the best agents, and score the winner on episodes that had no part in that.
        record.explanation, scored = self._explanation(), len(record.held_out)
        if record.best and record.chosen_at != record.steps:
            self._choose_agent()
        if len(record.held_out) > scored:
            yield {"kind": "end", "steps": record.steps, "confirmed_return": record.final_return}

    def _whole_rollouts(self, due: int) -> int:
        """Returns the steps of learning from now until those `due`, within the budget."""
        size, steps = self._learner.rollout_steps, self.record.steps
        return size * min(math.ceil((due - steps) / size), (self._plan.length - steps) // size)

    def _explore(self, exploration: "Exploration") -> LogEntry:
        record, agent = self.record, cast("PpoSession", self._agent)
        learned, left = record.steps - record.exploration_steps, self._plan.length - record.steps
        steps, found = exploration.explore(agent, learned, self._teaching.every, left)
        exploration.imitate(agent)
        if not steps:
            return {}
        record.steps += steps
        record.exploration_steps += steps
        exploration.write_down(record.exploration, record.steps, found)
        return {"steps": record.steps, "exploration_steps": steps, "solutions": len(found)}

    def _check_numbers(self, returns: np.ndarray | float) -> None:
        self.record.diverged |= self._agent.has_diverged()
        if not (self.record.diverged or np.isfinite(returns).all()):
            raise NotFinite("a reward is")

    def _keep_if_good(self, measured: Measurement, *, is_confirmed: bool) -> None:
        """Makes the current agent a candidate if it ranks high enough. Among equals it leads."""
        record = self.record
        if record.diverged and record.best:
            return
        earlier = [each for each in record.candidates if each.measured.steps != measured.steps]
        candidates = [Candidate(measured, is_confirmed), *earlier]
        candidates.sort(key=lambda each: each.rank, reverse=True)
        record.candidates = candidates[:CANDIDATES]
        record.best, record.is_confirmed = record.candidates[0]
        self._kept = {
            steps: self._agent.agent_arrays() if steps == measured.steps else self._kept[steps]
            for steps in (each.measured.steps for each in record.candidates)
        }

    def _choose_agent(self) -> None:
        """Chooses the run's agent among the candidates, and scores it on held-out episodes.

        The candidates stay as they are, so a run that is later extended is not affected.
        """
        record, evaluation = self.record, self._evaluation
        agents = {
            each.measured.steps: self._kept[each.measured.steps] for each in record.candidates
        }
        winner = record.candidates[0].measured.steps
        session = self._learner.session(self._start)
        if evaluation.is_choice_open(record):
            if not record.diverged and record.steps not in agents:
                agents[record.steps] = self._agent.agent_arrays()
            winner, raced = evaluation.choose(session, agents, record)
            record.races += raced
        session.from_arrays(agents[winner])
        if not (record.held_out and record.held_out[-1].steps == winner):
            measured, record.final_interval = evaluation.held_out(session, winner, record)
            record.held_out.append(measured)
        session.finish()
        self._kept[winner] = agents[winner]
        record.best, record.chosen_at = record.held_out[-1], record.steps

    @property
    def _best(self) -> Arrays:
        return self._kept[self.record.best.steps] if self.record.best else {}

    def _session_with(self, agent: Arrays) -> Session:
        session = self._learner.session(self._start)
        session.from_arrays(agent)
        return session

    def agent_file(self, *, last: bool = False) -> bytes:
        """Returns the best agent, or the `last`, as a policy. A user's own agent is pickled."""
        session = self._session_with(self._agent.agent_arrays() if last else self._best)
        ((_, (agents,), curve),) = session.finish()
        if not self._learner.saves_policies:
            return self._learner.pickled(agents[0])
        return policy_bytes(
            self._learner.policy(agents, self._target), diverged=bool(curve.diverged[0])
        )

    def close(self) -> None:
        self._agent.finish()

    def _training_entry(self, episodes: Episodes, scores: np.ndarray) -> LogEntry:
        (losses,), names = self._agent.losses, [task.name for task in self._plan.tasks]
        return {
            "kind": "training",
            "steps": self.record.steps,
            "episodes": len(scores),
            "return": float(episodes.returns.mean()) if len(scores) else math.nan,
            "score": float(scores.mean()) if len(scores) else math.nan,
            **losses,
            "tasks": episodes_by_task(
                self._teaching.listing, names, self._target.name, episodes.tasks
            ),
        }

    def _explanation(self) -> str:
        if self.record.diverged:
            return "The weights diverged; lower the step size."
        record, exploration = self.record, self._exploration
        said = exploration and exploration.explanation(record.exploration, record.exploration_steps)
        if said and record.solved_at is None:
            return said
        return self._teachers_explanation() + self._unexplored * (record.solved_at is None)

    def _teachers_explanation(self) -> str:
        history, record = self._teacher.teacher.history, self.record
        if self._teacher.scores_returns and history.family.size == 1 and record.solved_at is None:
            return _trend(record)  # Scores that only rescale one task's returns say nothing more.
        status = status_of(history, knows_wins=self._teacher.knows_wins)
        if self._teacher.scores_returns:
            return (
                f"{status.explanation} These scores come from returns; for a clearer signal, set "
                "success under [metrics]."
            )
        slow = status.is_won and record.solved_at is None
        return status.explanation + slow * " Its return needs more steps, or a lower threshold."

    def checkpoint(self, log_entries: int) -> Checkpoint:
        teacher, learner = self._teacher.to_arrays(), self._agent.to_arrays()
        candidates: dict[str, np.ndarray] = {}
        for steps in self._other_candidates():
            candidates |= prefixed(f"candidates/{steps}/", self._kept[steps])
        return Checkpoint(
            arrays=prefixed("teacher/", teacher)
            | prefixed("learner/", learner)
            | prefixed("best/", self._best)
            | candidates
            | prefixed("exploration/", self._exploration.to_arrays() if self._exploration else {}),
            record=self.record.to_json(),
            log_entries=log_entries,
            next_update=self._next_update,
            left_out=self._teaching.listing.family.left_out,
        )

    def resume(self, checkpoint: Checkpoint) -> None:
        """It may be from a run with another budget."""
        try:
            self._agent.from_arrays(within("learner/", checkpoint.arrays))
            self._teacher.from_arrays(within("teacher/", checkpoint.arrays))
            if self._exploration:
                self._exploration.from_arrays(within("exploration/", checkpoint.arrays))
        except (KeyError, ValueError) as error:
            raise InputError(
                f"the checkpoint does not fit the agent ({error!r}), so the code of the domain or "
                "the learner has changed; choose another folder"
            ) from None
        self.record = RunRecord.from_json(checkpoint.record)
        self._next_update = checkpoint.next_update
        for steps in self._other_candidates():
            self._kept[steps] = within(f"candidates/{steps}/", checkpoint.arrays)
        if self.record.best:
            self._kept[self.record.best.steps] = within("best/", checkpoint.arrays)

    def _other_candidates(self) -> list[int]:
        """Returns the steps of each candidate but the best agent, which a checkpoint has anyway."""
        best = self.record.best
        steps = (each.measured.steps for each in self.record.candidates)
        return [each for each in steps if not best or each != best.steps]


def _trend(record: RunRecord) -> str:
    steps, returns = record.curve
    if steps[returns.argmax()] > 0.75 * record.steps:
        return "Its best evaluation was in the last quarter of the run, so more steps may help."
    return (
        "The last quarter of the run gave no better evaluation. Easier variants, or other settings "
        "under [agent], may help."
    )
