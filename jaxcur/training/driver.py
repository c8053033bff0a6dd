"""Spreads the runs of `jaxcur train` over the workers, and writes their logs and checkpoints."""

import collections
import contextlib
import functools
import json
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
from jaxcur.teachers.kinds import MakeMethod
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
    """Keeps the first `entries` of any log that is in the folder."""

    def __init__(self, folder: Path, entries: int, *, tensorboard: bool) -> None:
        self._path, self._writer = folder / "log.jsonl", None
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
            values = {
                k: v for k, v in entry.items() if k not in ("kind", "steps", "agent", "tasks")
            }
            scalars = {f"{entry['kind']}/{k}": v for k, v in values.items() if v is not None}
            scalars |= {f"episodes_in/{name}": n for name, n in entry.get("tasks", {}).items()}
            # Each agent of a race has charts of its own.
            suffix = f"/{entry['agent']}" if "agent" in entry else ""
            for tag, value in scalars.items():
                self._writer.add_scalar(tag + suffix, value, entry["steps"])

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def _readable(lines: Sequence[bytes]) -> Iterator[dict[str, Any]]:
    """A crash may have zeroed a line. Nothing depends on the log, so the rest is still of use."""
    for line in lines:
        with contextlib.suppress(ValueError):
            yield json.loads(line.decode())


def agent_file_name(experiment: Experiment) -> str:
    """Returns the name of the file that holds a trained agent: a policy, or else a pickle."""
    return POLICY if isinstance(experiment.base_learner, SavesPolicies) else AGENT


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
        trust: bool,
        init: Archive | None,
        demos: Demos | None,
        on_log: Callable[[LogEntry], object] | None,
    ) -> None:
        self._init, self._demos, self._on_log = init, demos, on_log
        self._experiment, self._folder, self._methods = experiment, folder, methods
        self._settings, self._keep_going, self._tensorboard = settings, keep_going, tensorboard
        self._total, self._logs = budget_of(experiment), dict[RunName, Log]()
        self.file_name = agent_file_name(experiment)
        names = [RunName(teacher, trial) for trial in range(trials) for teacher in methods]
        own, ended = {folder.of_run(*name): name for name in names}, set()
        self.records = {name: RunRecord() for name in names}
        self._ranks: dict[Path, tuple[bool, float]] = {}  # Of every run in the folder.
        for path, checkpoint in folder.checkpoints():
            self._ranks[path] = (record := RunRecord.from_json(checkpoint.record)).rank
            if trust and not checkpoint.is_safe:
                trust_checkpoint(path)
            if name := own.get(path):
                self.records[name] = record
                self._check(path, checkpoint, trust)
                ended |= {name} if self._has_ended(path, checkpoint, record) else set()
        self.unfinished = [name for name in names if name not in ended]
        keep_agent_at_the_top(folder)
        for path in own.keys() - self._ranks.keys():  # These runs start from nothing.
            set_agents_aside(path)
        # Its copies may have been lost. A run that goes on writes them itself.
        if self._ranks and own.get(self.best_run) not in self.unfinished:
            self._copy_to_the_top(self.best_run)
        self._steps = {name: self.records[name].steps for name in self.unfinished}
        self._returns: dict[tuple[RunName, str | None], float] = {}  # By run and agent.

    def _check(self, path: Path, checkpoint: Checkpoint, trust: bool) -> None:
        if not (trust or checkpoint.is_safe or is_checkpoint_trusted(path)):
            raise InputError(
                f"{path}: its agent is a pickle without your signature, and opening it runs any "
                "code in it; if you trust where it is from, add --trust"
            )
        check_budget(path, checkpoint, self._total)

    def _has_ended(self, path: Path, checkpoint: Checkpoint, record: RunRecord) -> bool:
        """A run whose agent's file is lost or damaged has not, and writes that again."""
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
        for name in (self.file_name, LAST + self.file_name):
            if (run / name).exists():
                write_bytes(self._folder.path / name, read_bytes(run / name))

    def train(self, workers: Workers, cores: int, bar: Bar | None) -> None:
        """The runs that train at the same time share the `cores`."""
        self._cores = max(1, cores // min(workers.count(), len(self.unfinished)))
        self._bar, learner, fit = bar, self._experiment.base_learner, sys.maxsize
        if workers.shares_memory:
            needs = learner.resources.memory_needs(self._experiment.family.tasks, self._total)
            agents = max(
                most_agents(self._experiment, method, self._settings)
                for method in self._methods.values()
            )
            fit = max(1, limits.how_many_fit(needs, "one agent") // agents)
        waiting = collections.deque(self._batches(workers))
        running = set[futures.Future[list[Message]]]()
        if bar:
            bar.expect(sum(self._total - steps for steps in self._steps.values()) or 1, "steps")
        with workers.channel(self._receive) as channel:
            try:
                while waiting or running:
                    while waiting and len(running) < min(workers.count(), fit):
                        jobs = [self._job(name, channel) for name in waiting.popleft()]
                        running.add(workers.call(functools.partial(run_jobs, jobs)))
                    done, _ = futures.wait(running, _SECONDS_TO_WAIT, futures.FIRST_COMPLETED)
                    # All that those have sent is in the queue by now, and has to be taken first.
                    channel.deliver()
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
        if names[1:] and not self._experiment.base_learner.resources.holds_gil:
            most = workers.outcome(workers.call(runs_side_by_side))
            size = min(most, -(-len(names) // workers.count()))
        return [names[first : first + size] for first in range(0, len(names), size)]

    def _job(self, name: RunName, channel: Channel) -> TrainingJob:
        own = output_folder(self._folder.of_run(*name))
        checkpoint = read_checkpoint(own, self._experiment.family.family)
        entries = checkpoint.log_entries if checkpoint else 0
        self._logs[name] = Log(own, entries, tensorboard=self._tensorboard)
        return TrainingJob(
            method=self._methods[name.teacher],
            trial=name.trial,
            settings=self._settings,
            keep_going=self._keep_going,
            checkpoint=checkpoint,
            init=self._init,
            demos=self._demos,
            cores=self._cores,
            send=channel.send,
        )

    def _receive(self, message: Message) -> None:
        """The checkpoint goes last, since it vouches for the other files."""
        own = self._folder.of_run(*(name := RunName(message.teacher, message.trial)))
        self._logs[name].add(message.entries)
        for prefix, file in [("", message.best_agent), (LAST, message.last_agent)]:
            if file:
                write_bytes(own / (prefix + self.file_name), file)
        if checkpoint := message.checkpoint:
            self.records[name] = RunRecord.from_json(checkpoint.record)
            led = bool(self._ranks) and own == self.best_run
            self._ranks[own] = self.records[name].rank
            # A rank can fall at the end of a run, when new episodes replace a lucky evaluation.
            if led or own == self.best_run:
                self._copy_to_the_top(self.best_run)
            write_bytes(own / CHECKPOINT, checkpoint.signed().to_bytes())
            if checkpoint.is_last:
                self._logs.pop(name).close()
        for entry in message.entries:
            if self._on_log:
                self._on_log(name._asdict() | entry)
        if self._bar:
            self._show(self._bar, name, message)

    def _show(self, bar: Bar, name: RunName, message: Message) -> None:
        before = self._steps[name]
        for entry in message.entries:
            self._steps[name] = entry["steps"]
            agent = entry.get("agent")
            if entry["kind"] == "evaluation" and entry["return"] is not None:
                self._returns[name, agent] = entry["return"]
            if (tasks := entry.get("tasks")) and (name, agent) in self._returns:
                which = f"{name.teacher} {name.trial}: " if self.unfinished[1:] else ""
                which += f"{agent} agent, " if agent else ""
                commonest = max(tasks, key=tasks.get)
                bar.best = (
                    f"{which}return {number(self._returns[name, agent])}, training on "
                    f"{commonest} ({tasks[commonest] / entry['episodes']:.0%})"
                )
        bar(self._steps[name] - before)
        if message.checkpoint and message.checkpoint.is_last:
            bar.shorten(self._total - self._steps[name])  # The rest of its budget is not needed.
