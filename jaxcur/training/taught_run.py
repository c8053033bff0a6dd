"""One agent under a teacher, until the final task is solved or the budget is spent."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxcur.errors import InputError
from jaxcur.search.execution.stage_loop import Evaluated, Taught, TrainingLoop
from jaxcur.storage.archive import within
from jaxcur.tasks.target import reaches
from jaxcur.teachers.sampler import ScoredEpisodes
from jaxcur.training.checkpoint import Checkpoint
from jaxcur.training.record import Measurement, RunRecord

CONFIRMING_EPISODES = 100
LogEntry = dict[str, Any]


class TaughtRun:
    """Iterate over it to train, for the entries of its log. After any of them it can be saved."""

    def __init__(self, loop: TrainingLoop, *, keep_going: bool) -> None:
        plan = loop.session.start.plan
        assert plan.teaching and plan.final_evaluation
        self._loop, self._keep_going, self._tasks = loop, keep_going, plan.tasks
        self._teaching, self._final = plan.teaching, plan.final_evaluation
        self.record, self._entries, self._evaluation_steps = RunRecord(), 0, 0.0

    def __iter__(self) -> Iterator[LogEntry]:
        for entry in self._train():
            self._entries += 1
            # JSON has no NaN.
            yield {
                k: None if isinstance(v, float) and not math.isfinite(v) else v
                for k, v in entry.items()
            }

    def _train(self) -> Iterator[LogEntry]:
        record, events = self.record, iter(self._loop)
        while not record.is_over(self._final.total_steps, self._keep_going):
            event = next(events)
            if isinstance(event, Taught):
                yield self._trained(event.scored)
            elif isinstance(event, Evaluated):
                yield self._evaluated(float(event.returns[0, 0]))
            else:
                record.steps = int(event.steps[0])
        record.explanation = self._explanation()
        if not (record.confirmations and record.confirmations[-1].steps == record.steps):
            yield {"kind": "end", "steps": record.steps, "confirmed_return": self._confirmed()}

    def _trained(self, scored: ScoredEpisodes) -> LogEntry:
        (episodes, scores), (losses,) = scored, self._loop.session.losses
        self.record.diverged |= any(
            map(math.isnan, (losses.get(k, 0) for k in ("value_loss", "entropy")))
        )
        counts = np.bincount(episodes.tasks, minlength=len(self._tasks)).tolist()
        return {
            "kind": "training",
            "steps": self.record.steps,
            "episodes": len(scores),
            "return": float(episodes.returns.mean()) if len(scores) else math.nan,
            "score": float(scores.mean()) if len(scores) else math.nan,
            **losses,
            "tasks": {task.name: n for task, n in zip(self._tasks, counts, strict=True) if n},
        }

    def _evaluated(self, mean: float) -> LogEntry:
        record, threshold = self.record, self._teaching.threshold
        record.evaluations.append(self._measurement(mean))
        record.diverged |= math.isnan(mean)
        entry = {"kind": "evaluation", "steps": record.steps, "return": mean}
        if record.solved_at is None and reaches(mean, threshold):
            entry["confirmed_return"] = confirmed = self._confirmed()
            record.solved_at = record.steps if reaches(confirmed, threshold) else None
        return entry

    def _confirmed(self) -> float:
        mean = self._loop.evaluate_again(self._final.tasks[0], 0, CONFIRMING_EPISODES)
        self.record.confirmations.append(self._measurement(mean))
        return mean

    def _measurement(self, mean: float) -> Measurement:
        before = self._evaluation_steps
        self._evaluation_steps = self._loop.session.evaluation_steps[0]
        return Measurement(self.record.steps, mean, float(self._evaluation_steps - before))

    def _explanation(self) -> str:
        (own,) = self._loop.state.agent_teachers
        if self.record.diverged:
            return "The weights diverged; lower the step size."
        status = own.teacher.status()
        if own.scores_returns:
            return (
                f"{status.explanation} These scores are returns on each task's own scale; for a "
                "clearer signal, set success under [metrics]."
            )
        slow = status.is_won and self.record.solved_at is None
        return status.explanation + slow * " Its return needs more steps, or a lower threshold."

    def checkpoint(self) -> Checkpoint:
        state, session = self._loop.state, self._loop.session
        parts = {"teacher": state.agent_teachers[0].to_arrays(), "learner": session.to_arrays()}
        return Checkpoint(
            record=RunRecord.from_json(dataclasses.asdict(self.record)),
            log_entries=self._entries,
            next_update=int(state.next_updates[0]),
            left_out=self._teaching.family.left_out,
            arrays={f"{part}/{k}": x for part, own in parts.items() for k, x in own.items()},
        )

    def resume(self, checkpoint: Checkpoint) -> None:
        """It may be from a run with a smaller budget."""
        state, arrays = self._loop.state, checkpoint.arrays
        assert state.history
        self._load(arrays)
        self.record, self._entries = checkpoint.record, checkpoint.log_entries
        state.history.steps[:], state.next_updates[:] = self.record.steps, checkpoint.next_update
        state.history.final_phases[:] = (self._final.eval_steps <= self.record.evaluated_at).sum()

    def _load(self, arrays: Mapping[str, np.ndarray]) -> None:
        try:
            self._loop.session.from_arrays(within("learner/", arrays))
            self._loop.state.agent_teachers[0].from_arrays(within("teacher/", arrays))
        except (KeyError, ValueError) as error:
            raise InputError(
                f"the checkpoint does not fit the agent ({error!r}), so the code of the domain or "
                "the learner has changed; choose another folder"
            ) from None
