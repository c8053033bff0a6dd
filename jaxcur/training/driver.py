"""Spreads the runs of `jaxcur train` over the workers, and keeps what they send in the folder."""

import collections
import functools
import sys
from collections.abc import Mapping
from concurrent import futures
from typing import NamedTuple

from jaxcur import memory
from jaxcur.experiments.experiment import Experiment
from jaxcur.files import output_folder, write_bytes
from jaxcur.parallel.channels import QUEUE_LENGTH, Channel
from jaxcur.parallel.workers import Workers
from jaxcur.progress import Bar
from jaxcur.storage.archive import Archive
from jaxcur.storage.policy import write_policy
from jaxcur.teachers.kinds import MakeMethod
from jaxcur.text import number
from jaxcur.training.folder import AGENT, CHECKPOINT, POLICY, TrainingFolder, read_checkpoint
from jaxcur.training.jobs import Message, TrainingJob, run_jobs, runs_side_by_side
from jaxcur.training.log import Log
from jaxcur.training.record import RunRecord
from jaxcur.training.settings import LoopSettings, budget_of

_SECONDS_TO_WAIT = 0.02


class RunName(NamedTuple):
    teacher: str
    trial: int


class Driver:
    """Its `records` hold each run as far as it has come, and `train` ends those `unfinished`."""

    def __init__(
        self,
        experiment: Experiment,
        settings: LoopSettings,
        folder: TrainingFolder,
        methods: Mapping[str, str | MakeMethod],
        trials: int,
        *,
        keep_going: bool,
        tensorboard: bool,
    ) -> None:
        self._experiment, self._folder, self._methods = experiment, folder, methods
        self._settings, self._keep_going, self._tensorboard = settings, keep_going, tensorboard
        self._total, self._logs = budget_of(experiment), dict[RunName, Log]()
        self.records, self.unfinished = dict[RunName, RunRecord](), list[RunName]()
        for name in (RunName(teacher, trial) for trial in range(trials) for teacher in methods):
            checkpoint = read_checkpoint(own := folder.of_run(*name))
            self.records[name] = record = (
                RunRecord.from_json(checkpoint.record) if checkpoint else RunRecord()
            )
            is_saved = any((own / file).exists() for file in (POLICY, AGENT))
            if not (
                checkpoint
                and checkpoint.is_last
                and is_saved
                and record.is_over(self._total, keep_going)
            ):
                self.unfinished.append(name)
            elif tensorboard:
                Log(own, checkpoint.log_entries, tensorboard=True).close()
        self._steps = {name: self.records[name].steps for name in self.unfinished}
        self._returns: dict[RunName, float] = {}

    def train(self, workers: Workers, bar: Bar | None) -> None:
        self._bar, learner, fit = bar, self._experiment.base_learner, sys.maxsize
        if workers.shares_memory:
            needs = learner.memory_needs(self._experiment.family.tasks, self._total)
            fit = memory.how_many_fit(needs, "one agent")
        waiting = collections.deque(self._batches(workers))
        running = set[futures.Future[list[Message]]]()
        if bar:
            bar.expect(sum(self._total - steps for steps in self._steps.values()) or 1, "steps")
        with workers.channel(self._receive) as channel:
            try:
                while waiting or running:
                    if waiting and len(running) < min(workers.count(), fit):
                        jobs = [self._job(name, channel) for name in waiting.popleft()]
                        running.add(workers.call(functools.partial(run_jobs, jobs)))
                    done = {future for future in running if future.done()}
                    # All that those have sent is in the queue by now, and has to be taken first.
                    for _ in range(QUEUE_LENGTH if done else 1):
                        if not channel.deliver(_SECONDS_TO_WAIT):
                            break
                    running -= done
                    for message in (each for future in done for each in workers.outcome(future)):
                        self._receive(message)
            finally:
                if running:
                    workers.abandon(running)
                for log in self._logs.values():
                    log.close()

    def _batches(self, workers: Workers) -> list[list[RunName]]:
        names, size = self.unfinished, 1
        if names[1:] and not self._experiment.base_learner.holds_gil:
            most = workers.outcome(workers.call(runs_side_by_side))
            size = min(most, -(-len(names) // workers.count()))
        return [names[first : first + size] for first in range(0, len(names), size)]

    def _job(self, name: RunName, channel: Channel) -> TrainingJob:
        own = output_folder(self._folder.of_run(*name))
        checkpoint = read_checkpoint(own, self._experiment.family.family.axes)
        entries = checkpoint.log_entries if checkpoint else 0
        self._logs[name] = Log(own, entries, tensorboard=self._tensorboard)
        return TrainingJob(
            method=self._methods[name.teacher],
            trial=name.trial,
            settings=self._settings,
            keep_going=self._keep_going,
            checkpoint=checkpoint,
            send=channel.send,
        )

    def _receive(self, message: Message) -> None:
        """The checkpoint goes last, since it vouches for the other files."""
        own = self._folder.of_run(*(name := RunName(message.teacher, message.trial)))
        self._logs[name].add(message.entries)
        if message.agent is not None:
            assert message.checkpoint
            self.records[name] = record = RunRecord.from_json(message.checkpoint.record)
            self._logs.pop(name).close()
            if isinstance(message.agent, Archive):
                write_policy(own / POLICY, message.agent, diverged=record.diverged)
            else:
                write_bytes(own / AGENT, message.agent)
        if message.checkpoint:
            write_bytes(own / CHECKPOINT, message.checkpoint.to_bytes())
        if self._bar:
            self._show(self._bar, name, message)

    def _show(self, bar: Bar, name: RunName, message: Message) -> None:
        before = self._steps[name]
        for entry in message.entries:
            self._steps[name] = entry["steps"]
            if entry["kind"] == "evaluation" and entry["return"] is not None:
                self._returns[name] = entry["return"]
            if (tasks := entry.get("tasks")) and name in self._returns:
                which = f"{name.teacher} {name.trial}: " if self.unfinished[1:] else ""
                bar.best = (
                    f"{which}return {number(self._returns[name])}, training on "
                    f"{max(tasks, key=tasks.get)}"
                )
        bar(self._steps[name] - before)
        if message.agent is not None:  # The rest of its budget is not needed.
            bar.shorten(self._total - self._steps[name])
