"""What a worker does for `jaxcur train`: takes trials of teachers to their ends."""

import dataclasses
import functools
import math
import time
import traceback
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

from jaxcur.errors import InputError, TrainingError
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.session import AgentError, CurveFault
from jaxcur.parallel import jax_settings
from jaxcur.storage.archive import Archive
from jaxcur.storage.checkpoint import Checkpoint
from jaxcur.teachers.kinds import MakeMethod, method_name
from jaxcur.training.loop import LogEntry, TrainingLoop
from jaxcur.training.settings import LoopSettings
from jaxcur.xla.dynamic_batching import run_together

SECONDS_BETWEEN_MESSAGES, SECONDS_BETWEEN_CHECKPOINTS = 0.2, 5
_WORK_FOR_A_CHECKPOINT = 20  # As a multiple of the time that it takes to make one.


class Message(NamedTuple):
    teacher: str
    trial: int
    entries: list[LogEntry]  # Since the last message.
    checkpoint: Checkpoint | None = None
    agent: Archive | bytes | None = None  # At the end. A user's own agent is pickled.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingJob:
    method: str | MakeMethod
    trial: int
    settings: LoopSettings
    keep_going: bool
    checkpoint: Checkpoint | None
    send: Callable[[Message], None]

    def __call__(self, experiment: Experiment) -> Message:
        """Returns the last message."""
        try:
            return self._train(experiment)
        except (InputError, TrainingError, Warning):
            raise
        except Exception as error:  # The learner, domain and teacher may be the user's code.
            cause = error.__cause__ if isinstance(error, AgentError) else error
            what = (
                f"the learner {cause}"
                if isinstance(cause, CurveFault)
                else f"training raised {cause!r}"
            )
            failure = TrainingError(
                f"teacher {method_name(self.method)}; trial {self.trial}: {what}"
            )
            if not isinstance(cause, CurveFault):
                failure.add_note("".join(traceback.format_exception(cause)))
            raise failure from cause

    def _train(self, experiment: Experiment) -> Message:
        loop, logged = TrainingLoop(experiment, self.settings, self.method, self.trial), 0
        if self.checkpoint:
            loop.resume(self.checkpoint)
            logged = self.checkpoint.log_entries
        message, entries = functools.partial(Message, method_name(self.method), self.trial), []
        next_message, next_checkpoint = 0.0, time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
        for entry in loop.run(keep_going=self.keep_going):
            entries.append({key: _in_json(value) for key, value in entry.items()})
            logged += 1
            if (now := time.monotonic()) >= next_checkpoint:
                self.send(message(entries, loop.checkpoint(logged)))
                wait = _WORK_FOR_A_CHECKPOINT * (time.monotonic() - now)
                next_checkpoint = time.monotonic() + max(SECONDS_BETWEEN_CHECKPOINTS, wait)
            elif now >= next_message:
                self.send(message(entries))
            else:
                continue
            entries, next_message = [], now + SECONDS_BETWEEN_MESSAGES
        last = loop.checkpoint(logged)  # Before the session ends.
        agent, diverged = _final_agent(experiment, loop)
        loop.record.diverged |= diverged
        return message(entries, last._replace(record=loop.record.to_json(), is_last=True), agent)


def _in_json(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def runs_side_by_side(experiment: Experiment) -> int:
    """A worker has to answer, since its device need not be like the driver's."""
    return experiment.base_learner.runs_side_by_side


def run_jobs(jobs: Sequence[TrainingJob], experiment: Experiment) -> list[Message]:
    """Returns the last messages that are still to be delivered. Several jobs train as one batch."""
    if not jobs[1:]:
        return [jobs[0](experiment)]
    device, settings = jax.config.values["jax_default_device"], jax_settings.current()

    def run(job: TrainingJob) -> None:
        with jax.default_device(device), jax_settings.in_this_thread(settings):
            job.send(job(experiment))

    run_together([functools.partial(run, job) for job in jobs])
    return []


def _final_agent(experiment: Experiment, loop: TrainingLoop) -> tuple[Archive | bytes, bool]:
    learner, ((_, (agents,), curve),) = experiment.base_learner, loop.agent.finish()
    if learner.saves_policies:
        return learner.policy(agents, experiment.family.target), bool(curve.diverged[0])
    return learner.pickled(agents[0]), bool(curve.diverged[0])
