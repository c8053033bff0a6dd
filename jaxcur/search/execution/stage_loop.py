"""The training loop: takes any learner's session through a plan, and yields what happens."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.curve_checks import checked_curve
from jaxcur.learners.plan import Evaluation
from jaxcur.learners.seeds import derived_seeds
from jaxcur.learners.session import NEVER, Episodes, Session, TrainedBatch
from jaxcur.search.execution.evaluation_progress import EvaluationProgress
from jaxcur.search.execution.stage_history import StageHistory
from jaxcur.tasks.target import reaches
from jaxcur.teachers.sampler import AgentTeacher, ScoredEpisodes


class Advanced(NamedTuple):
    """The agents have trained up to their next evaluation."""

    steps: np.ndarray  # [agents] since the stage began
    ended: list[Episodes] | None  # As in `AdvanceResult`.


class Evaluated(NamedTuple):
    """Some agents have been evaluated."""

    agents: np.ndarray  # Their indices.
    steps: np.ndarray  # [agents] since the stage began
    tasks: tuple[Task, ...]  # The stage's own, or the final ones.
    returns: np.ndarray  # [agents, tasks]


class Taught(NamedTuple):
    """An agent's teacher has learned from the episodes since its last update."""

    agent: int
    scored: ScoredEpisodes


Event = Advanced | Evaluated | Taught


@dataclasses.dataclass
class LoopState:
    """All that changes while the loop runs, apart from the session's agents."""

    history: StageHistory | None  # None if the plan has no phases.
    episodes: np.ndarray  # [agents]
    teacher: EvaluationProgress | None
    agent_teachers: Sequence[AgentTeacher]  # Under `Plan.teaching`.
    next_updates: np.ndarray  # [agents] the steps at which each of those is next due


class Snapshot(NamedTuple):
    """It can be pickled."""

    loop: LoopState
    session: Any


class TrainingLoop:
    """Iterate over it to train. After any event it can be left, saved, and iterated again.

    Args:
      history: Where the agents stand at the start, if the plan is in phases.
      evaluation_seeds: Returns [agents, 2] seeds for a task's evaluation episodes.
      agent_teachers: One for each agent, if the plan has `teaching`.
    """

    def __init__(
        self,
        session: Session,
        history: StageHistory | None,
        evaluation_seeds: Callable[[Task], np.ndarray],
        agent_teachers: Sequence[AgentTeacher] = (),
    ) -> None:
        self.session, self._plan, self._seeds = session, session.start.plan, evaluation_seeds
        agents = len(session.start.lengths)
        teacher = EvaluationProgress(agents, len(self._plan.tasks)) if self._plan.teacher else None
        updates = np.full(agents, self._plan.teaching.every if self._plan.teaching else NEVER)
        self.state = LoopState(
            history, np.zeros(agents, np.int64), teacher, agent_teachers, updates
        )

    def snapshot(self) -> Snapshot:
        return Snapshot(copy.deepcopy(self.state), self.session.state())

    def restore(self, snapshot: Snapshot) -> None:
        """Goes on from the snapshot of a loop that had the same arguments."""
        self.state = copy.deepcopy(snapshot.loop)
        self.session.restore(snapshot.session)

    def __iter__(self) -> Iterator[Event]:
        history, never = self.state.history, np.full_like(self.state.episodes, NEVER)
        if history is None:
            if not self.state.episodes.any():
                yield self._advance(never, np.full_like(never, self._plan.length))
            return
        plan, final = self._plan, self._plan.final_evaluation
        eval_steps = np.append(plan.eval_steps, NEVER)
        final_steps = np.append(final.eval_steps, NEVER) if final else np.array([NEVER])
        total = final.total_steps if final else np.inf
        while True:
            clock = history.earlier_steps + history.steps
            position = history.steps if plan.in_steps else self.state.episodes
            for agent in np.flatnonzero(history.steps >= self.state.next_updates).tolist():
                assert plan.teaching
                self.state.next_updates[agent] += plan.teaching.every
                yield Taught(agent, self.state.agent_teachers[agent].update())
            due = clock >= final_steps[history.final_phases]
            if final and (agents := np.flatnonzero(due)).size:
                event = self._evaluate(history, final.tasks, final.episodes, agents, clock)
                history.final_evaluations[agents, :, history.final_phases[agents]] = event.returns
                history.final_phases[agents] += 1
                yield event
            due = (position >= eval_steps[history.phases]) | (clock >= total)
            if (agents := np.flatnonzero(due & self._unfinished(history, total))).size:
                yield from self._evaluate_stage(history, agents, position)
            if not (going := self._unfinished(history, total)).any():
                return
            stop = eval_steps[history.phases]
            steps, episodes = (stop, never) if plan.in_steps else (never, stop)
            steps = np.minimum(steps, final_steps[history.final_phases] - history.earlier_steps)
            steps = np.minimum(steps, self.state.next_updates)
            yield self._advance(np.where(going, steps, history.steps), episodes)

    def _unfinished(self, history: StageHistory, total: float) -> np.ndarray:
        """A stage ends at its last evaluation, on reaching `until`, or with the total budget."""
        until, phases = self._plan.until, history.phases
        last = np.arange(len(phases)), np.maximum(phases - 1, 0)
        promoted = until is not None and reaches(history.evaluations[last], until)
        spent = history.earlier_steps + history.steps_at[last] >= total
        return (phases == 0) | ((phases < history.evaluations.shape[1]) & ~(promoted | spent))

    def _advance(self, steps: np.ndarray, episodes: np.ndarray) -> Advanced:
        if self.state.teacher:
            self.session.set_task_probs(self.state.teacher.task_probs())
        elif self.state.agent_teachers:
            self.session.set_task_probs(np.array([t.task_probs for t in self.state.agent_teachers]))
        taken, self.state.episodes, ended = self.session.advance(steps, episodes)
        for teacher, own in zip(self.state.agent_teachers, ended or (), strict=False):
            teacher.add(own)
        if self.state.history:
            self.state.history.steps[:] = taken
        return Advanced(taken, ended)

    def _evaluate_stage(
        self, history: StageHistory, agents: np.ndarray, position: np.ndarray
    ) -> Iterator[Evaluated]:
        """A family has too many tasks to evaluate, so the final ones' last returns stand in."""
        plan, phases, events = self._plan, history.phases[agents], []
        assert plan.evaluation
        if plan.teaching:
            returns = history.final_evaluations[agents, :, history.final_phases[agents] - 1]
        else:
            events = [
                self._evaluate(history, plan.tasks, plan.evaluation.episodes, agents, position)
            ]
            returns = events[0].returns
        history.evaluations[agents, phases] = returns.mean(axis=1)
        history.steps_at[agents, phases] = history.steps[agents]
        history.phases[agents] += 1
        if self.state.teacher:
            self.state.teacher.update(agents, returns)
        yield from events

    def evaluate_again(self, task: Task, agent: int, episodes: int) -> float:
        """Returns the mean of at least so many episodes, none of which the loop itself plays."""
        history, final = self.state.history, self._plan.final_evaluation
        assert history and final
        # In rounds of the usual size, which is compiled already.
        rounds, own = np.arange(-(-episodes // final.episodes)), np.array([agent])
        first = derived_seeds(self._seeds(task)[own], history.steps[own])
        seeds = derived_seeds(first.repeat(len(rounds), axis=0), rounds)
        return float(
            np.mean([self.session.evaluate(task, own, s[None], final.episodes) for s in seeds])
        )

    def _evaluate(
        self,
        history: StageHistory,
        tasks: tuple[Task, ...],
        episodes: int,
        agents: np.ndarray,
        counts: np.ndarray,
    ) -> Evaluated:
        """The seeds depend on `counts`, so that each evaluation has new episodes."""
        seeds = (derived_seeds(self._seeds(task)[agents], counts[agents]) for task in tasks)
        returns = [
            self.session.evaluate(task, agents, own, episodes)
            for task, own in zip(tasks, seeds, strict=True)
        ]
        return Evaluated(agents, history.steps[agents], tasks, np.array(returns).T)

    def finish(self) -> list[TrainedBatch]:
        """Returns the agents and their curves."""
        batches, history = self.session.finish(), self.state.history
        if history is None:
            return batches
        ((items, agents, given),) = batches
        curve = history.curve()._replace(diverged=given.diverged)
        points, before = curve.returns.shape[1], self.session.start.diverged.ravel()
        return [TrainedBatch(items, agents, checked_curve(curve, points, Evaluation(1, 1), before))]
