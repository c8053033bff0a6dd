"""Spreads the runs of `jaxcur train` over the workers, and writes their logs and checkpoints."""

import collections
import contextlib
import functools
import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

from jaxcur import limits
from jaxcur.errors import InputError, import_extra
from jaxcur.experiments.experiment import Experiment
from jaxcur.exploration.solutions import Demos
from jaxcur.files import output_folder, read_bytes, write_bytes, writing
from jaxcur.learners.interface import SavesPolicies
from jaxcur.parallel.workers import Channel, Workers
from jaxcur.progress_bars import Bar
from jaxcur.storage.archive import Archive
from jaxcur.storage.training_folder import Checkpoint
from jaxcur.teachers.method import MakeMethod
from jaxcur.text import number
from jaxcur.training.folder import (
    AGENT,
    CHECKPOINT,
    LAST,
    POLICY,
    TrainingFolder,
    check_budget,
    is_checkpoint_trusted,
    keep_agent_at_the_top,
    read_checkpoint,
    set_agents_aside,
    trust_checkpoint,
)
from jaxcur.training.record import RunRecord
from jaxcur.training.settings import LoopSettings, budget_of, last_start, most_agents
from jaxcur.training.team import LogEntry
from jaxcur.training.worker_job import Message, TrainingJob, run_jobs, runs_side_by_side

_SECONDS_TO_WAIT = 0.02


class Log:
    """A run's log, as JSON lines and for TensorBoard.

    Args:
      folder: The run's own folder.
      entries: How many lines to keep of any log that is there. Later lines are written again.
      tensorboard: Whether to write TensorBoard's events too.
    """

    def __init__(self, folder: Path, entries: int, *, tensorboard: bool) -> None:
        self._path = folder / "log.jsonl"
        self._writer = None
        with writing(self._path):
            old = self._path.read_bytes() if self._path.exists() else b""
        kept = old.split(b"\n")[:-1][:entries]  # The last line is empty, or was cut short.
        write_bytes(self._path, b"".join(line + b"\n" for line in kept))
        if tensorboard:
            with writing(folder):
                for events in folder.glob("events.out.tfevents.*"):
                    events.unlink()
                self._writer = import_extra("tensorboard.summary", "tensorboard").Writer(
                    str(folder)
                )
            self._to_tensorboard(list(_readable(kept)))

    def add(self, entries: Sequence[dict[str, Any]]) -> None:
        with writing(self._path), self._path.open("a", encoding="utf-8") as file:
            file.writelines(f"{json.dumps(entry, allow_nan=False)}\n" for entry in entries)
        self._to_tensorboard(entries)

    def _to_tensorboard(self, entries: Sequence[dict[str, Any]]) -> None:
        if not self._writer:
            return
        for entry in entries:
            scalars = {
                f"{entry['kind']}/{key}": value
                for key, value in entry.items()
                if key not in ("kind", "steps", "agent", "tasks") and value is not None
            }
            for task, episodes in entry.get("tasks", {}).items():
                scalars[f"episodes_in/{task}"] = episodes
            # Each agent of a race has charts of its own.
            suffix = f"/{entry['agent']}" if "agent" in entry else ""
            for tag, value in scalars.items():
                self._writer.add_scalar(tag + suffix, value, entry["steps"])

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def _readable(lines: Sequence[bytes]) -> Iterator[dict[str, Any]]:
    """Parses the lines of a log, and skips any that a crash has damaged."""
    for line in lines:
        with contextlib.suppress(ValueError):
            yield json.loads(line.decode())


def agent_file_name(experiment: Experiment) -> str:
    """Returns the name of the file that holds a trained agent: a policy, or else a pickle."""
    return POLICY if isinstance(experiment.base_learner, SavesPolicies) else AGENT


class RunName(NamedTuple):
    """Identifies a run within a training folder."""

    teacher: str
    trial: int


class Driver:
    """Takes the runs of one call of `train` to their ends, and alone writes their files.

    Making a driver reads the folder's checkpoints, and refuses any that cannot go on. The arguments
    are those of `train`, as that function has resolved them.

    Attributes:
      records: Each run's record, as far as the run has come.
      unfinished: The runs that had not ended when the driver was made.
      file_name: The name of the file that holds an agent.
    """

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
        trust: bool,
        init: Archive | None,
        demos: Demos | None,
        on_log: Callable[[LogEntry], object] | None,
    ) -> None:
        self._experiment = experiment
        self._settings = settings
        self._folder = folder
        self._methods = methods
        self._keep_going = keep_going
        self._tensorboard = tensorboard
        self._init = init
        self._demos = demos
        self._on_log = on_log
        self._total = budget_of(experiment)
        self._logs: dict[RunName, Log] = {}
        self.file_name = agent_file_name(experiment)

        names = [RunName(teacher, trial) for trial in range(trials) for teacher in methods]
        name_at = {folder.of_run(name.teacher, name.trial): name for name in names}
        self.records = {name: RunRecord() for name in names}
        self._ranks: dict[Path, tuple[bool, float]] = {}  # The rank of every run in the folder.
        ended = set()
        for path, checkpoint in folder.checkpoints():
            record = RunRecord.from_json(checkpoint.record)
            self._ranks[path] = record.rank
            if trust and not checkpoint.is_safe:
                trust_checkpoint(path)
            if name := name_at.get(path):
                self.records[name] = record
                self._check(path, checkpoint, trust)
                if self._has_ended(path, checkpoint, record):
                    ended.add(name)
        self.unfinished = [name for name in names if name not in ended]

        keep_agent_at_the_top(folder)
        for path in name_at.keys() - self._ranks.keys():  # These runs start from nothing.
            set_agents_aside(path)
        # The copies of the best run's agents may have been lost.
        # A run that goes on writes them itself.
        if self._ranks and name_at.get(self.best_run) not in self.unfinished:
            self._copy_to_the_top(self.best_run)
        self._steps = {name: self.records[name].steps for name in self.unfinished}
        self._returns: dict[tuple[RunName, str | None], float] = {}  # By run and agent.

    def _check(self, path: Path, checkpoint: Checkpoint, trust: bool) -> None:
        """Refuses a checkpoint that holds an untrusted pickle, or is past the budget."""
        if not (trust or checkpoint.is_safe or is_checkpoint_trusted(path)):
            raise InputError(
                f"{path}: its agent is a pickle without your signature, and opening it runs any "
                "code in it; if you trust where it is from, add --trust"
            )
        check_budget(path, checkpoint, self._total)

    def _has_ended(self, path: Path, checkpoint: Checkpoint, record: RunRecord) -> bool:
        """Whether a run is over. A run whose agent's file is lost or damaged is not over."""
        file = path / self.file_name
        is_saved = checkpoint.is_last and file.exists() and checkpoint.vouches_for(read_bytes(file))
        has_ended = is_saved and record.is_over(last_start(self._experiment), self._keep_going)
        if has_ended and self._tensorboard:
            Log(path, checkpoint.log_entries, tensorboard=True).close()
        return has_ended

    @property
    def best_run(self) -> Path:
        """The folder of the run whose agent is at the top. Among equals, the first by name."""
        return max(sorted(self._ranks), key=self._ranks.__getitem__)

    def _copy_to_the_top(self, run: Path) -> None:
        """Copies a run's best and last agents to the top of the training folder."""
        for name in (self.file_name, LAST + self.file_name):
            if (run / name).exists():
                write_bytes(self._folder.path / name, read_bytes(run / name))

    def train(self, workers: Workers, cores: int, bar: Bar | None) -> None:
        """Trains the unfinished runs. Runs that train at the same time share the `cores`."""
        cores_of_a_run = max(1, cores // min(workers.count(), len(self.unfinished)))
        fit = self._runs_that_fit_in_memory() if workers.shares_memory else sys.maxsize
        receive = functools.partial(self._receive, bar=bar)
        waiting = collections.deque(self._batches(workers))
        running = set[futures.Future[list[Message]]]()
        if bar:
            bar.expect(sum(self._total - steps for steps in self._steps.values()) or 1, "steps")
        with workers.channel(receive) as channel:
            try:
                while waiting or running:
                    while waiting and len(running) < min(workers.count(), fit):
                        jobs = [
                            self._job(name, channel, cores_of_a_run) for name in waiting.popleft()
                        ]
                        running.add(workers.call(functools.partial(run_jobs, jobs)))
                    done, _ = futures.wait(running, _SECONDS_TO_WAIT, futures.FIRST_COMPLETED)
                    # What the finished jobs have sent is in the queue, and must be taken first.
                    channel.deliver()
                    running -= done
                    for future in done:
                        for message in workers.outcome(future):
                            receive(message)
            finally:
                if running:
                    workers.abandon(running)
                for log in self._logs.values():
                    log.close()

    def _runs_that_fit_in_memory(self) -> int:
        experiment = self._experiment
        needs = experiment.base_learner.resources.memory_needs(experiment.family.tasks, self._total)
        agents = max(
            most_agents(experiment, method, self._settings) for method in self._methods.values()
        )
        return max(1, limits.how_many_fit(needs, "one agent") // agents)

    def _batches(self, workers: Workers) -> list[list[RunName]]:
        """Splits the unfinished runs into groups. Each group trains as one batch on a worker."""
        names = self.unfinished
        size = 1
        if len(names) > 1 and not self._experiment.base_learner.resources.holds_gil:
            most = workers.outcome(workers.call(runs_side_by_side))
            size = min(most, math.ceil(len(names) / workers.count()))
        return [names[first : first + size] for first in range(0, len(names), size)]

    def _job(self, name: RunName, channel: Channel, cores: int) -> TrainingJob:
        """Opens a run's log, and returns the job that goes on from the run's checkpoint."""
        run_folder = output_folder(self._folder.of_run(name.teacher, name.trial))
        checkpoint = read_checkpoint(run_folder, self._experiment.family.family)
        entries = checkpoint.log_entries if checkpoint else 0
        self._logs[name] = Log(run_folder, entries, tensorboard=self._tensorboard)
        return TrainingJob(
            method=self._methods[name.teacher],
            trial=name.trial,
            settings=self._settings,
            keep_going=self._keep_going,
            checkpoint=checkpoint,
            init=self._init,
            demos=self._demos,
            cores=cores,
            send=channel.send,
        )

    def _receive(self, message: Message, bar: Bar | None) -> None:
        """Writes a message's files. The checkpoint goes last, since it vouches for the others."""
        name = RunName(message.teacher, message.trial)
        run_folder = self._folder.of_run(name.teacher, name.trial)
        self._logs[name].add(message.entries)
        for prefix, file in [("", message.best_agent), (LAST, message.last_agent)]:
            if file:
                write_bytes(run_folder / (prefix + self.file_name), file)
        if checkpoint := message.checkpoint:
            self.records[name] = RunRecord.from_json(checkpoint.record)
            was_best = bool(self._ranks) and run_folder == self.best_run
            self._ranks[run_folder] = self.records[name].rank
            # A rank can fall at the end of a run, when new episodes replace a lucky evaluation.
            if was_best or run_folder == self.best_run:
                self._copy_to_the_top(self.best_run)
            write_bytes(run_folder / CHECKPOINT, checkpoint.signed().to_bytes())
            if checkpoint.is_last:
                self._logs.pop(name).close()
        for entry in message.entries:
            if self._on_log:
                self._on_log(name._asdict() | entry)
        if bar:
            self._show(bar, name, message)

    def _show(self, bar: Bar, name: RunName, message: Message) -> None:
        """Moves the progress bar on, and names the latest return and the commonest task."""
        before = self._steps[name]
        for entry in message.entries:
            self._steps[name] = entry["steps"]
            agent = entry.get("agent")
            if entry["kind"] == "evaluation" and entry["return"] is not None:
                self._returns[name, agent] = entry["return"]
            if (tasks := entry.get("tasks")) and (name, agent) in self._returns:
                which = f"{name.teacher} {name.trial}: " if len(self.unfinished) > 1 else ""
                which += f"{agent} agent, " if agent else ""
                commonest = max(tasks, key=tasks.get)
                bar.best = (
                    f"{which}return {number(self._returns[name, agent])}, training on "
                    f"{commonest} ({tasks[commonest] / entry['episodes']:.0%})"
                )
        bar(self._steps[name] - before)
        if message.checkpoint and message.checkpoint.is_last:
            bar.shorten(self._total - self._steps[name])  # The rest of its budget is not needed.
