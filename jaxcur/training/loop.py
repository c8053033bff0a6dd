"""The training loop: propose tasks, act and learn, tell the teacher, and evaluate."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxcur.errors import InputError
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.seeds import trial_seeds
from jaxcur.learners.session import NEVER, SessionStart
from jaxcur.storage.archive import prefixed, within
from jaxcur.storage.checkpoint import Checkpoint
from jaxcur.tasks.buffer import Episodes
from jaxcur.tasks.target import reaches
from jaxcur.teachers.kinds import MakeMethod
from jaxcur.teachers.sampler import TaskSampler
from jaxcur.training.evaluation import TargetEvaluation
from jaxcur.training.record import RunRecord
from jaxcur.training.settings import LoopSettings, teacher_and_plan

LogEntry = dict[str, Any]


class TrainingLoop:
    """One agent under one teacher, until the target is solved or the budget is spent."""

    def __init__(
        self, experiment: Experiment, settings: LoopSettings, method: str | MakeMethod, trial: int
    ) -> None:
        self._teaching, self._plan = teacher_and_plan(experiment, method, settings)
        # A trial has the same seed under every teacher.
        names = "\n".join(task.name for task in experiment.family.tasks)
        seeds = trial_seeds(experiment.seed, names, [trial])
        self._teacher = TaskSampler(self._teaching, int(seeds[0, 0]))
        lengths, buffers = np.array([experiment.total_steps]), [self._teacher.buffer]
        start = SessionStart(self._plan, [None], seeds, lengths, buffers=buffers)
        self.agent = experiment.base_learner.session(start)
        self._evaluation = TargetEvaluation(experiment, settings, trial, self._teaching.every)
        self.record, self._next_update = RunRecord(), self._teaching.every

    def run(self, *, keep_going: bool) -> Iterator[LogEntry]:
        """Trains, and yields the entries of its log. A checkpoint can be made after any of them."""
        agent, teacher, evaluation, record = (
            self.agent,
            self._teacher,
            self._evaluation,
            self.record,
        )
        threshold = self._teaching.threshold

        while not record.is_over(self._plan.length, keep_going):
            stop = min(evaluation.next_after(record.evaluated_at), self._next_update)
            if record.steps < stop:
                # Propose: each episode that begins from now on takes its task from this buffer.
                agent.buffers = [teacher.buffer]

                # Act and learn.
                steps, _, (ended,) = agent.advance(np.array([stop]), np.array([NEVER]))
                record.steps = int(steps[0])

                # Tell the teacher how each episode went.
                teacher.tell(ended)
                if record.steps >= self._next_update:
                    self._next_update += self._teaching.every
                    yield self._training_entry(*teacher.update())
                continue

            # Evaluate. A mean that reaches the threshold has to hold on more episodes.
            record.evaluations.append(measured := evaluation.measure(agent, record.steps))
            record.diverged |= math.isnan(measured.mean_return)
            entry = {"kind": "evaluation", "steps": record.steps, "return": measured.mean_return}
            if record.solved_at is None and reaches(measured.mean_return, threshold):
                record.confirmations.append(evaluation.confirm(agent, record.steps))
                entry["confirmed_return"] = record.final_return
                record.solved_at = record.steps if reaches(record.final_return, threshold) else None
            yield entry

        record.explanation = self._explanation()
        if not (record.confirmations and record.confirmations[-1].steps == record.steps):
            record.confirmations.append(evaluation.confirm(agent, record.steps))
            yield {"kind": "end", "steps": record.steps, "confirmed_return": record.final_return}

    def _training_entry(self, episodes: Episodes, scores: np.ndarray) -> LogEntry:
        (losses,), tasks = self.agent.losses, self._plan.tasks
        self.record.diverged |= math.isnan(losses.get("value_loss", 0) + losses.get("entropy", 0))
        counts = np.bincount(episodes.tasks.index, minlength=len(tasks)).tolist()
        return {
            "kind": "training",
            "steps": self.record.steps,
            "episodes": len(scores),
            "return": float(episodes.returns.mean()) if len(scores) else math.nan,
            "score": float(scores.mean()) if len(scores) else math.nan,
            **losses,
            "tasks": {task.name: n for task, n in zip(tasks, counts, strict=True) if n},
        }

    def _explanation(self) -> str:
        if self.record.diverged:
            return "The weights diverged; lower the step size."
        status = self._teacher.teacher.status()
        if self._teacher.scores_returns:
            return (
                f"{status.explanation} These scores are returns on each task's own scale; for a "
                "clearer signal, set success under [metrics]."
            )
        slow = status.is_won and self.record.solved_at is None
        return status.explanation + slow * " Its return needs more steps, or a lower threshold."

    def checkpoint(self, log_entries: int) -> Checkpoint:
        teacher, learner = self._teacher.to_arrays(), self.agent.to_arrays()
        return Checkpoint(
            arrays=prefixed("teacher/", teacher) | prefixed("learner/", learner),
            record=self.record.to_json(),
            log_entries=log_entries,
            next_update=self._next_update,
            left_out=self._teaching.family.left_out,
        )

    def resume(self, checkpoint: Checkpoint) -> None:
        """It may be from a run with a smaller budget."""
        try:
            self.agent.from_arrays(within("learner/", checkpoint.arrays))
            self._teacher.from_arrays(within("teacher/", checkpoint.arrays))
        except (KeyError, ValueError) as error:
            raise InputError(
                f"the checkpoint does not fit the agent ({error!r}), so the code of the domain or "
                "the learner has changed; choose another folder"
            ) from None
        self.record, self._next_update = (
            RunRecord.from_json(checkpoint.record),
            checkpoint.next_update,
        )
