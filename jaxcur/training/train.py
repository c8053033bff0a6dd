"""Trains an agent for a final task in one run, with a teacher that picks each episode's task."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import loky

from jaxcur import limits
from jaxcur.errors import InputError, import_extra, warn
from jaxcur.experiments.device_rule import choose_device
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import Source, load_experiment
from jaxcur.exploration.solutions import Demos
from jaxcur.files import read_bytes
from jaxcur.parallel.processes import SpareProcesses
from jaxcur.parallel.workers import say_device, start_workers
from jaxcur.progress_bars import Bar
from jaxcur.storage.archive import Archive, within
from jaxcur.storage.teacher import set_state
from jaxcur.storage.training_folder import Checkpoint
from jaxcur.tasks.family import Family
from jaxcur.teachers.history import History
from jaxcur.teachers.kinds import MakeMethod, methods_named
from jaxcur.teachers.names import DEFAULT_METHOD, EXPLORE
from jaxcur.training.driver import Driver, RunName
from jaxcur.training.folder import TrainingFolder, read_checkpoint
from jaxcur.training.record import RunRecord
from jaxcur.training.resolved_settings import (
    defaults_for,
    starting_from,
    with_settings,
)
from jaxcur.training.result import Training, write_report
from jaxcur.training.settings import (
    LoopSettings,
    budget_of,
    check_method,
    drawn_family,
    for_training,
    plan_for,
)
from jaxcur.training.team import prefix_of
from jaxcur.validation import Count, Natural, checked
from jaxcur.xla.device import on_cpu

if TYPE_CHECKING:
    from distributed import Client


@checked
def train(
    experiment: Source,
    teacher: str | MakeMethod | Iterable[str | MakeMethod] = DEFAULT_METHOD,
    *,
    trials: Count = 1,
    keep_going: bool = False,
    out: str | os.PathLike[str] | None = None,
    seed: Natural | None = None,
    total_steps: Count | None = None,
    workers: Count | None = None,
    client: "Client | None" = None,
    device: str = "auto",
    tensorboard: bool = False,
    trust: bool = False,
    init: str | os.PathLike[str] | None = None,
    demos: str | os.PathLike[str] | None = None,
    on_log: Callable[[dict[str, Any]], object] | None = None,
    progress: bool = False,
    command: str = "",
) -> Training:
    """Trains until the final task is solved, or for `total_steps`.

    Args:
      experiment: An `Experiment`, a file's path, a bundled experiment's name or an id.
      teacher: A name, a subclass of `TeachingMethod`, several of those, or "all". The default,
        "auto", shares the steps among a plain agent, a taught one and one that explores.
      trials: For each teacher. A trial has the same seed under all of them.
      keep_going: Whether to spend the whole budget, even once the task is solved.
      out: A folder for the policy, the report, logs and checkpoints. A run there goes on.
      seed, total_steps: These replace the experiment's.
      workers: How many cores to use. By default all.
      client: A `distributed.Client`, to train on its cluster instead.
      device: "cpu" or "gpu". With "auto", a GPU is used if the runs together can keep it busy.
      tensorboard: Whether to write the logs for TensorBoard too.
      trust: Whether to open a pickled agent in `out` that this user has not signed.
      init: A saved policy, or a folder with one, from which each run starts.
      demos: Solutions for `auto` and `explore` to imitate: a Minari data set, or a JSON file.
      on_log: It gets each line of each run's log, with the run's `teacher` and `trial`.
      progress: Whether to show a bar.
      command: What the report gives as the way to repeat this. By default, this call.
    """
    if tensorboard:
        import_extra("tensorboard", "tensorboard")
        if out is None:
            raise InputError("tensorboard: it needs a folder; give out")
    if not (on_log is None or callable(on_log)):
        raise InputError(f"on_log: should be a function of one dictionary, not {on_log!r:.60}")
    # An id's default budget follows the device.
    with on_cpu() if device == "cpu" else contextlib.nullcontext():
        loaded = _changed(experiment, seed=seed, total_steps=total_steps)
    given, policy = for_training(loaded), None
    if init is not None:
        given, policy = starting_from(given, init)
    methods = methods_named(teacher, functools.partial(_is_usable, given))
    limits.enforce(
        trials * len(methods), limits.TRAINING_RUNS, "trials times teachers", "use fewer"
    )
    for method in methods.values():
        check_method(given, method)
    if given.family.family.size == 1 and methods.keys() - {"none", DEFAULT_METHOD, EXPLORE}:
        warn(
            f"{given.final} has no easier tasks, so a teacher has no choice; list some under "
            "`easier`"
        )
    plan = plan_for(given.family.tasks, budget_of(given))
    chosen = choose_device(device, given.base_learner, [plan], trials * len(methods))
    with contextlib.ExitStack() as stack:
        stack.enter_context(chosen.in_driver() if client else chosen.entered())
        shown = None
        if demos is not None:
            from jaxcur.training.demos import read_demos

            shown = read_demos(demos, given, methods)
        path = stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out
        folder = stack.enter_context(TrainingFolder(path))
        own = defaults_for(given)
        given, settings = with_settings(given, LoopSettings(), own)
        if out is not None:
            from jaxcur.training.folder_claim import claim

            starts = _starts(policy, shown)
            given, settings = claim(folder, given, settings, own, methods, loaded.origin, starts)
        pool = start_workers(given, workers, client, chosen, most=trials * len(methods))
        stack.callback(pool.close)
        say_device(pool, given.name)
        runs = Driver(
            given,
            settings,
            folder,
            methods,
            trials,
            keep_going=keep_going,
            tensorboard=tensorboard,
            trust=trust,
            init=policy,
            demos=shown,
            on_log=on_log,
        )
        cores = workers or loky.cpu_count()
        spare = stack.enter_context(contextlib.closing(SpareProcesses()))
        if runs.unfinished:
            drawn_family(given)
            if out is not None and len(runs.unfinished) < cores:
                spare.prepare(min(cores, 3), "jaxcur.training.run_figures:warm_up")
            with contextlib.closing(Bar()) as bar:
                runs.train(pool, 1 if client else cores, bar if progress else None)
        first = folder.of_run(next(iter(methods)), 0)
        checkpoint = read_checkpoint(first)
        assert checkpoint
        options = f"{list(methods)}, trials={trials}, keep_going={keep_going}"
        training = Training(
            final=given.finals[0],
            goals=given.goals,
            total_steps=budget_of(given),
            keep_going=keep_going,
            teachers={n: [runs.records[RunName(n, i)] for i in range(trials)] for n in methods},
            experiment=given,
            history=_history(checkpoint, given.family.family),
            agent_file=read_bytes(first / runs.file_name),
            best_run=runs.best_run.name,
            device=pool.platform(),
            command=command or f"jaxcur.train(<{given.name}>, {options})",
        )
        if out is not None:
            write_report(training, folder.path, spare)
    return training


def _starts(policy: Archive | None, demos: Demos | None) -> dict[str, object]:
    """What the runs begin with, by the names under which a folder records it."""
    starts: dict[str, object] = {"the demonstrations": demos.episodes} if demos else {}
    return starts | ({"the policy that it started from": dict(policy.arrays)} if policy else {})


def _history(checkpoint: Checkpoint, family: Family) -> History:
    """Returns that of the agent which the run has chosen."""
    history = History(family.without(checkpoint.left_out))
    record = RunRecord.from_json(checkpoint.record)
    agent = prefix_of(record.winner, list(record.agents))
    set_state(history, within(f"{agent}teacher/history/", checkpoint.arrays))
    return history


def _is_usable(experiment: Experiment, method: str) -> bool:
    try:
        check_method(experiment, method)
    except InputError as error:
        warn(f"{method} is left out of all teachers: {error}")
        return False
    return True


def _changed(source: Source, **given: int | None) -> Experiment:
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if not isinstance(source, Experiment):
        return load_experiment(source, **changes)
    return source.replace(**changes) if changes else source
