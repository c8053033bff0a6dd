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
from jaxcur.teachers.method import MakeMethod, method_name
from jaxcur.training.loop import TrainingLoop
from jaxcur.training.record import Measurement
from jaxcur.training.settings import LoopSettings
from jaxcur.training.team import LogEntry, Team

SECONDS_BETWEEN_MESSAGES = 0.2
SECONDS_BETWEEN_CHECKPOINTS = 5
_WORK_FOR_A_CHECKPOINT = 20  # As a multiple of the time that it takes to make one.


class Message(NamedTuple):
    """What a worker sends to the driver about one run.

    Attributes:
      teacher, trial: Which run this is.
      entries: The lines of the log since the last message.
      checkpoint: The run's state, now and then.
      best_agent: The best agent's file. It comes with a checkpoint, if that agent has changed.
      last_agent: The leader's file at the end of the run, unless the run has diverged.
    """

    teacher: str
    trial: int
    entries: list[LogEntry]
    checkpoint: Checkpoint | None = None
    best_agent: bytes | None = None
    last_agent: bytes | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """One run, for a worker to take to its end.

    Attributes:
      method, trial: The run's teacher, and the number of its trial.
      settings: The settings of the training loop.
      keep_going: Whether to spend the whole budget, even once the task is solved.
      checkpoint: The state from which the run goes on, or None for a new run.
      init: A policy from which the agents start.
      demos: Solutions for an agent to imitate.
      cores: How many cores the run may keep busy.
      send: Delivers a message to the driver while the run trains.
    """

    method: str | MakeMethod
    trial: int
    settings: LoopSettings
    keep_going: bool
    checkpoint: Checkpoint | None
    init: Archive | None
    demos: Demos | None
    cores: int
    send: Callable[[Message], None]

    def __call__(self, experiment: Experiment) -> Message:
        """Trains, and returns the run's last message. Earlier messages go through `send`."""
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
            run_name = f"teacher {method_name(self.method)}; trial {self.trial}"
            raise training_error(run_name, "training", cause) from cause

    def _train(self, experiment: Experiment, env_workers: EnvWorkers) -> Message:
        team = Team(
            experiment,
            self.settings,
            self.method,
            self.trial,
            init=self.init,
            env_workers=env_workers,
            cores=self.cores,
        )
        loop = TrainingLoop(team, self.demos)
        logged = 0
        if self.checkpoint:
            loop.resume(self.checkpoint)
            logged = self.checkpoint.log_entries
        outbox = _Outbox(method_name(self.method), self.trial, logged)
        next_message = 0.0
        next_checkpoint = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
        with contextlib.closing(loop):
            for lines in loop.run(keep_going=self.keep_going):
                outbox.add(lines)
                now = time.monotonic()
                # An agent that has just passed its test is saved at once.
                if now >= next_checkpoint or (lines[-1].get("passed") and self.keep_going):
                    self.send(outbox.take_with_checkpoint(loop))
                    wait = _WORK_FOR_A_CHECKPOINT * (time.monotonic() - now)
                    next_checkpoint = time.monotonic() + max(SECONDS_BETWEEN_CHECKPOINTS, wait)
                elif now >= next_message:
                    self.send(outbox.take())
                else:
                    continue
                next_message = now + SECONDS_BETWEEN_MESSAGES
            last = outbox.take_with_checkpoint(loop, is_last=True)
            last_agent = None if loop.record.diverged else loop.agent_file(last=True)
        return last._replace(last_agent=last_agent)


class _Outbox:
    """Gathers a run's log into messages, and remembers which agent the driver already has.

    Args:
      teacher, trial: Which run this is.
      logged: How many lines the run's log has so far.
    """

    def __init__(self, teacher: str, trial: int, logged: int) -> None:
        self._teacher = teacher
        self._trial = trial
        self._logged = logged
        self._entries: list[LogEntry] = []
        self._sent_best: Measurement | None = None
        self._agent_digest = ""

    def add(self, lines: Sequence[LogEntry]) -> None:
        self._entries += [{key: _in_json(value) for key, value in line.items()} for line in lines]
        self._logged += len(lines)

    def take(self) -> Message:
        """Returns a message with the lines that have been added since the last message."""
        message = Message(self._teacher, self._trial, self._entries)
        self._entries = []
        return message

    def take_with_checkpoint(self, loop: TrainingLoop, *, is_last: bool = False) -> Message:
        """Like `take`, with the run's checkpoint, and with its best agent if that has changed."""
        best_agent = None
        if self._sent_best is not loop.record.best:
            best_agent = loop.agent_file()
            self._sent_best = loop.record.best
            self._agent_digest = digest_of(best_agent)
        checkpoint = loop.checkpoint(self._logged)
        checkpoint = checkpoint._replace(agent_digest=self._agent_digest, is_last=is_last)
        return self.take()._replace(checkpoint=checkpoint, best_agent=best_agent)


def _in_json(value: object) -> object:
    """Replaces a NaN or an infinity, which JSON lacks, with None."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def runs_side_by_side(experiment: Experiment) -> int:
    """Returns how many runs can train as one batch.

    A worker has to answer this, since its device need not be like the driver's.
    """
    return experiment.base_learner.resources.runs_side_by_side()


def run_jobs(jobs: Sequence[TrainingJob], experiment: Experiment) -> list[Message]:
    """Returns the last messages that are still to be delivered. Several jobs train as one batch."""
    if len(jobs) == 1:
        return [jobs[0](experiment)]

    def run(job: TrainingJob) -> None:
        job.send(job(experiment))

    jax_settings.run_together([functools.partial(run, job) for job in jobs])
    return []
