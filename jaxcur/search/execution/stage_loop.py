"""Takes a batch of agents through one stage: it evaluates, promotes and keeps to a total budget."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.curves import Curve, Evaluation, checked_curve
from jaxcur.learners.session import NEVER, Session, TrainedBatch, derived_seeds, diverged_before
from jaxcur.search.planning import FinalTaskEvaluation, StagePlan
from jaxcur.tasks.buffer import TaskBuffer
from jaxcur.tasks.target import reaches
from jaxcur.teachers.progress import EvaluationProgress
from jaxcur.teachers.sampler import TaskSampler


class StageHistory(NamedTuple):
    """The evaluations that the loop of a stage has made, with the agents along each first axis.

    Stores hold it pickled, so keep the order of the fields.
    """

    evaluations: np.ndarray  # [agents, eval_steps] mean returns in the stage's own tasks
    steps_at: np.ndarray  # [agents, eval_steps] the steps taken by each of those
    phases: np.ndarray  # How many of those evaluations have been made.
    steps: np.ndarray
    earlier_steps: np.ndarray  # In earlier stages, under a total budget.
    final_evaluations: np.ndarray  # [agents, final tasks, eval_steps of the total budget]
    final_phases: np.ndarray  # How many of those have been made.

    @classmethod
    def entering(cls, plan: StagePlan, agents: int, last: "StageHistory | None") -> "StageHistory":
        """Returns an empty history. `last` is the stage before's, for a total budget."""
        shape = (agents, len(plan.eval_steps))
        zeros = np.zeros((4, agents), np.int64)
        empty = (np.zeros(shape), np.zeros(shape, np.int64), zeros[0], zeros[1])
        final = plan.final_evaluation
        if last and final:
            earlier = last.earlier_steps + last.steps
            return cls(*empty, earlier, last.final_evaluations.copy(), last.final_phases.copy())
        grid = (len(final.tasks), len(final.eval_steps)) if final else (0, 0)
        return cls(*empty, zeros[2], np.zeros((agents, *grid)), zeros[3])

    @classmethod
    def joined(cls, histories: Sequence["StageHistory"]) -> "StageHistory":
        return cls._make(map(np.concatenate, zip(*histories, strict=True)))

    def split(self, parts: int) -> list["StageHistory"]:
        return list(map(StageHistory, *(np.split(field, parts) for field in self)))

    def curve(self) -> Curve:
        """Returns the stage's curve. After an early end, the last evaluation is repeated."""
        columns = np.minimum(np.arange(self.steps_at.shape[1]), self.phases[:, None] - 1)
        evaluations, steps = (np.take_along_axis(x, columns, 1) for x in self[:2])
        return Curve(evaluations, np.diff(steps, prepend=0), evaluations)

    def final_curve(self, final: FinalTaskEvaluation) -> Curve:
        """Returns the first final task's evaluations over the whole budget."""
        steps = np.tile(np.diff(final.eval_steps, prepend=0), (len(self.steps), 1))
        return Curve(self.final_evaluations[:, 0], steps, self.final_evaluations[:, 0])


class StageLoop:
    """Takes a session through a plan in phases, and writes its evaluations into `history`.

    Args:
      evaluation_seeds: Returns [agents, 2] seeds for a task's evaluation episodes.
      samplers: One for each agent, if the plan has a `sampler`.
    """

    def __init__(
        self,
        session: Session,
        plan: StagePlan,
        history: StageHistory,
        evaluation_seeds: Callable[[Task], np.ndarray],
        samplers: Sequence[TaskSampler] = (),
    ) -> None:
        self.session = session
        self.history = history
        self._plan = plan
        self._seeds = evaluation_seeds
        self._samplers = samplers
        agents = len(session.start.lengths)
        self._progress = EvaluationProgress(agents, len(plan.tasks)) if plan.teacher else None
        self._next_updates = np.full(agents, plan.sampler.every if plan.sampler else NEVER)

    def run(self) -> list[TrainedBatch]:
        """Returns the agents and their curves."""
        never = np.full_like(self._next_updates, NEVER)
        self._train_in_phases(self.history, never)
        ((items, agents, learners_curve),) = self.session.finish()
        curve = self.history.curve()._replace(diverged=learners_curve.diverged)
        start, points = self.session.start, curve.returns.shape[1]
        before = diverged_before(start.parents, len(start.seeds)).ravel()
        return [TrainedBatch(items, agents, checked_curve(curve, points, Evaluation(1, 1), before))]

    def _train_in_phases(self, history: StageHistory, never: np.ndarray) -> None:
        plan = self._plan
        final = self._plan.final_evaluation
        played = np.zeros_like(never)
        eval_steps = np.append(plan.eval_steps, NEVER)
        final_steps = np.append(final.eval_steps, NEVER) if final else np.array([NEVER])
        total = final.total_steps if final else np.inf
        while True:
            clock = history.earlier_steps + history.steps
            position = history.steps if plan.in_steps else played
            due = clock >= final_steps[history.final_phases]
            if final and (agents := np.flatnonzero(due)).size:
                returns = self._evaluate(final.tasks, final.episodes, agents, clock)
                history.final_evaluations[agents, :, history.final_phases[agents]] = returns
                history.final_phases[agents] += 1
            due = (position >= eval_steps[history.phases]) | (clock >= total)
            if (agents := np.flatnonzero(due & self._unfinished(history, total))).size:
                self._evaluate_stage(history, agents, position)
            if not (going := self._unfinished(history, total)).any():
                return
            stop = eval_steps[history.phases]
            steps, episodes = (stop, never) if plan.in_steps else (never, stop)
            steps = np.minimum(steps, final_steps[history.final_phases] - history.earlier_steps)
            steps = np.where(going, np.minimum(steps, self._next_updates), history.steps)
            history.steps[:], played = self._advance(steps, episodes)

    def _unfinished(self, history: StageHistory, total: float) -> np.ndarray:
        """A stage ends at its last evaluation, on reaching `until`, or with the total budget."""
        until, phases = self._plan.until, history.phases
        last = np.arange(len(phases)), np.maximum(phases - 1, 0)
        promoted = until is not None and reaches(history.evaluations[last], until)
        spent = history.earlier_steps + history.steps_at[last] >= total
        return (phases == 0) | ((phases < history.evaluations.shape[1]) & ~(promoted | spent))

    def _advance(self, steps: np.ndarray, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._progress:
            tasks = list(map(TaskBuffer.listing, self._progress.task_probs()))
        elif self._samplers:
            tasks = [sampler.buffer for sampler in self._samplers]
        else:
            tasks = self.session.start.all_tasks_alike()
        taken, played, ended = self.session.advance(steps, episodes, tasks)
        for agent, sampler in enumerate(self._samplers):
            sampler.tell(ended[agent])
            if self._plan.sampler and taken[agent] >= self._next_updates[agent]:
                self._next_updates[agent] += self._plan.sampler.every
                sampler.update()
        return taken, played

    def _evaluate_stage(
        self, history: StageHistory, agents: np.ndarray, position: np.ndarray
    ) -> None:
        """A family has too many tasks to evaluate, so the final ones' last returns stand in."""
        plan, phases = self._plan, history.phases[agents]
        assert plan.evaluation
        if plan.sampler:
            returns = history.final_evaluations[agents, :, history.final_phases[agents] - 1]
        else:
            returns = self._evaluate(plan.tasks, plan.evaluation.episodes, agents, position)
        history.evaluations[agents, phases] = returns.mean(axis=1)
        history.steps_at[agents, phases] = history.steps[agents]
        history.phases[agents] += 1
        if self._progress:
            self._progress.update(agents, returns)

    def _evaluate(
        self, tasks: tuple[Task, ...], episodes: int, agents: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """Returns [agents, tasks]. The seeds depend on `counts`, so that the episodes are new."""
        seeds = (derived_seeds(self._seeds(task)[agents], counts[agents]) for task in tasks)
        pairs = zip(tasks, seeds, strict=True)
        return np.array(
            [self.session.evaluate(t, agents, of_task, episodes) for t, of_task in pairs]
        ).T
