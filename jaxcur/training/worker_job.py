"""What a worker does for `jaxcur train`: takes trials of teachers to their ends."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxcur.errors import InputError, NotFinite, TrainingError
from jaxcur.experiments.experiment import Experiment
from jaxcur.exploration.solutions import Demos
from jaxcur.learners.session import cause_of, training_error
from jaxcur.parallel import jax_settings, worker_context
from jaxcur.parallel.env_workers import EnvWorkers
from jaxcur.storage.archive import Archive
from jaxcur.storage.training_folder import Checkpoint, digest_of
from jaxcur.teachers.kinds import MakeMethod, method_name
from jaxcur.training.loop import TrainingLoop
from jaxcur.training.settings import LoopSettings
from jaxcur.training.team import LogEntry

SECONDS_BETWEEN_MESSAGES, SECONDS_BETWEEN_CHECKPOINTS = 0.2, 5
_WORK_FOR_A_CHECKPOINT = 20  # As a multiple of the time that it takes to make one.


class Message(NamedTuple):
    teacher: str
    trial: int
    entries: list[LogEntry]  # Since the last message.
    checkpoint: Checkpoint | None = None
    best_agent: bytes | None = None  # Its file, with a checkpoint at which it has changed.
    last_agent: bytes | None = None  # At the end, unless it has diverged.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingJob:
    method: str | MakeMethod
    trial: int
    settings: LoopSettings
    keep_going: bool
    checkpoint: Checkpoint | None
    init: Archive | None  # The policy that it starts from.
    demos: Demos | None
    cores: int  # That it may keep busy.
    send: Callable[[Message], None]

    def __call__(self, experiment: Experiment) -> Message:
        """Returns the last message."""
        context = functools.partial(worker_context.pack, experiment, jax_settings.current())
        domains = [task.domain for task in experiment.tasks if task.spec.python_callback]
        try:
            with contextlib.closing(EnvWorkers(context, self.cores - 1, domains)) as env_workers:
                return self._train(experiment, env_workers)
        except (InputError, TrainingError, Warning):
            raise
        except Exception as error:  # The learner, domain and teacher may be the user's code.
            cause = cause_of(error)
            if isinstance(cause, NotFinite):
                raise cause from None
            place = f"teacher {method_name(self.method)}; trial {self.trial}"
            raise training_error(place, "training", cause) from cause

    def _train(self, experiment: Experiment, env_workers: EnvWorkers) -> Message:
        loop = TrainingLoop(
            experiment,
            self.settings,
            self.method,
            self.trial,
            init=self.init,
            demos=self.demos,
            env_workers=env_workers,
            cores=self.cores,
        )
        logged = 0
        if self.checkpoint:
            loop.resume(self.checkpoint)
            logged = self.checkpoint.log_entries
        message = functools.partial(Message, method_name(self.method), self.trial)
        entries, saved, digest = list[LogEntry](), None, ""

        def with_checkpoint() -> Message:
            nonlocal saved, digest
            file = None if saved is loop.record.best else loop.agent_file()
            saved, digest = loop.record.best, digest_of(file) if file else digest
            return message(entries, loop.checkpoint(logged)._replace(agent_digest=digest), file)

        next_message, next_checkpoint = 0.0, time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
        with contextlib.closing(loop):
            for lines in loop.run(keep_going=self.keep_going):
                entries += [{key: _in_json(x) for key, x in line.items()} for line in lines]
                logged += len(lines)
                # An agent that has just passed its test is saved at once.
                if (now := time.monotonic()) >= next_checkpoint or (
                    lines[-1].get("passed") and self.keep_going
                ):
                    self.send(with_checkpoint())
                    wait = _WORK_FOR_A_CHECKPOINT * (time.monotonic() - now)
                    next_checkpoint = time.monotonic() + max(SECONDS_BETWEEN_CHECKPOINTS, wait)
                elif now >= next_message:
                    self.send(message(entries))
                else:
                    continue
                entries, next_message = [], now + SECONDS_BETWEEN_MESSAGES
            last = with_checkpoint()
            assert last.checkpoint
            agent = None if loop.record.diverged else loop.agent_file(last=True)
        return last._replace(checkpoint=last.checkpoint._replace(is_last=True), last_agent=agent)


def _in_json(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def runs_side_by_side(experiment: Experiment) -> int:
    """A worker has to answer, since its device need not be like the driver's."""
    return experiment.base_learner.resources.runs_side_by_side()


def run_jobs(jobs: Sequence[TrainingJob], experiment: Experiment) -> list[Message]:
    """Returns the last messages that are still to be delivered. Several jobs train as one batch."""
    if not jobs[1:]:
        return [jobs[0](experiment)]

    def run(job: TrainingJob) -> None:
        job.send(job(experiment))

    jax_settings.run_together([functools.partial(run, job) for job in jobs])
    return []
