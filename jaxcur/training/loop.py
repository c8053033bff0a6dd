"""The training loop: takes any learner's session through a plan, and yields what happens."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxcur.domains.task import Task
from jaxcur.learners.curve_checks import checked_curve
from jaxcur.learners.plan import Evaluation
from jaxcur.learners.seeds import derived_seeds
from jaxcur.learners.session import NEVER, Episodes, Session, TrainedBatch
from jaxcur.results.metrics import reaches
from jaxcur.teachers.evaluation_progress import EvaluationProgress
from jaxcur.training.history import StageHistory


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


Event = Advanced | Evaluated


@dataclasses.dataclass
class LoopState:
    """All that changes while the loop runs, apart from the session's agents."""

    history: StageHistory | None  # None if the plan does not pause.
    episodes: np.ndarray  # [agents]
    teacher: EvaluationProgress | None


class Snapshot(NamedTuple):
    """It can be pickled."""

    loop: LoopState
    session: Any


class TrainingLoop:
    """Iterate over it to train. After any event it can be left, saved, and iterated again.

    Args:
      history: Where the agents stand at the start, if the plan pauses.
      evaluation_seeds: Returns [agents, 2] seeds for a task's evaluation episodes.
    """

    def __init__(
        self,
        session: Session,
        history: StageHistory | None,
        evaluation_seeds: Callable[[Task], np.ndarray],
    ) -> None:
        self._session, self._plan, self._seeds = session, session.start.plan, evaluation_seeds
        agents = len(session.start.lengths)
        teacher = EvaluationProgress(agents, len(self._plan.tasks)) if self._plan.teacher else None
        self.state = LoopState(history, np.zeros(agents, np.int64), teacher)

    def snapshot(self) -> Snapshot:
        return Snapshot(copy.deepcopy(self.state), self._session.state())

    def restore(self, snapshot: Snapshot) -> None:
        """Goes on from the snapshot of a loop that had the same arguments."""
        self.state = copy.deepcopy(snapshot.loop)
        self._session.restore(snapshot.session)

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
            due = (position >= eval_steps[history.phases]) | (clock >= total)
            if (agents := np.flatnonzero(due & self._unfinished(history, total))).size:
                yield self._evaluate_stage(history, agents, position)
            if (
                final
                and (agents := np.flatnonzero(clock >= final_steps[history.final_phases])).size
            ):
                event = self._evaluate(history, final.tasks, final.episodes, agents, clock)
                history.final_evaluations[agents, :, history.final_phases[agents]] = event.returns
                history.final_phases[agents] += 1
                yield event
            if not (going := self._unfinished(history, total)).any():
                return
            stop = eval_steps[history.phases]
            steps, episodes = (stop, never) if plan.in_steps else (never, stop)
            steps = np.minimum(steps, final_steps[history.final_phases] - history.earlier_steps)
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
            self._session.set_task_probs(self.state.teacher.task_probs())
        taken, self.state.episodes, ended = self._session.advance(steps, episodes)
        if self.state.history:
            self.state.history.steps[:] = taken
        return Advanced(taken, ended)

    def _evaluate_stage(
        self, history: StageHistory, agents: np.ndarray, position: np.ndarray
    ) -> Evaluated:
        plan, phases = self._plan, history.phases[agents]
        assert plan.evaluation
        event = self._evaluate(history, plan.tasks, plan.evaluation.episodes, agents, position)
        history.evaluations[agents, phases] = event.returns.mean(axis=1)
        history.steps_at[agents, phases] = event.steps
        history.phases[agents] += 1
        if self.state.teacher:
            self.state.teacher.update(agents, event.returns)
        return event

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
            self._session.evaluate(task, agents, own, episodes)
            for task, own in zip(tasks, seeds, strict=True)
        ]
        return Evaluated(agents, history.steps[agents], tasks, np.array(returns).T)

    def finish(self) -> list[TrainedBatch]:
        """Returns the agents and their curves."""
        batches, history = self._session.finish(), self.state.history
        if history is None:
            return batches
        ((items, agents, given),) = batches
        curve = history.curve()._replace(diverged=given.diverged)
        points, before = curve.returns.shape[1], self._session.start.diverged.ravel()
        return [TrainedBatch(items, agents, checked_curve(curve, points, Evaluation(1, 1), before))]
