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
from jaxcur.teachers.method import MakeMethod, methods_named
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
    """Trains an agent until the final task is solved, or for `total_steps`.

    A teacher picks the task of each training episode from the final task's family. The final task
    is evaluated now and then. It counts as solved once an agent's mean return has passed a
    sequential test against the threshold. Each trial of each teacher is a separate run, with the
    whole budget.

    Args:
      experiment: An `Experiment`, the path of an experiment file, the name of a bundled experiment,
        or an environment's id. It must have one final task.
      teacher: A teacher's name, a subclass of `TeachingMethod`, several of those, or "all". The
        default, "auto", shares the steps among a plain agent, a taught agent and an exploring
        agent.
      trials: The number of runs for each teacher. A trial has the same seed under all teachers.
      keep_going: Whether to spend the whole budget, even once the task is solved.
      out: A folder for the policy, the report, the logs and the checkpoints. Runs that are already
        in the folder go on from their checkpoints. By default, no files are kept.
      seed: Replaces the experiment's seed.
      total_steps: Replaces the experiment's budget, which counts the steps of learning and of
        exploration in one run.
      workers: How many cores to use. By default, all are used.
      client: A `distributed.Client`, to train on its cluster and not on this machine.
      device: "cpu" or "gpu". With "auto", a GPU is used if the runs together can keep it busy.
      tensorboard: Whether to write the logs for TensorBoard too. This needs `out`.
      trust: Whether to open a pickled agent in `out` that this user has not signed. Opening a
        pickle runs any code in it.
      init: A saved policy, or a folder with one, from which each run starts. This needs PPO.
      demos: Solutions for the teachers "auto" and "explore" to imitate. This is a Minari data set,
        or a JSON or JSON Lines file of seeds and actions.
      on_log: A function that is called with each line of each run's log, as a dictionary that
        also has the run's `teacher` and `trial`.
      progress: Whether to show a progress bar.
      command: What the report gives as the way to repeat this training. By default, this call.

    Returns:
      A `Training`, which prints as a verdict. Its `policy()` is the agent of the first teacher's
      first trial, `first` is the record of that run, and `teachers` has the records of all runs.
      A run that ends unsolved, or whose weights diverge, is no error: its record says so.

    Raises:
      InputError: If an argument or the experiment is invalid, if a teacher cannot train this
        learner, or if `out` holds another experiment, is in use or cannot be written.
      TrainingError: If the learner, the environment or a teacher raises an error during training,
        or if a reward or an observation is NaN or infinite.
    """
    if tensorboard:
        import_extra("tensorboard", "tensorboard")
        if out is None:
            raise InputError("tensorboard: it needs a folder for the logs; give one as out=")
    if not (on_log is None or callable(on_log)):
        raise InputError(f"on_log: should be a function of one dictionary, not {on_log!r:.60}")
    # An id's default budget follows the device.
    with on_cpu() if device == "cpu" else contextlib.nullcontext():
        loaded = _changed(experiment, seed=seed, total_steps=total_steps)
    experiment = for_training(loaded)
    policy = None
    if init is not None:
        experiment, policy = starting_from(experiment, init)
    methods = methods_named(teacher, functools.partial(_is_usable, experiment))
    limits.enforce(
        trials * len(methods), limits.TRAINING_RUNS, "trials times teachers", "use fewer"
    )
    for method in methods.values():
        check_method(experiment, method)
    if experiment.family.family.size == 1 and methods.keys() - {"none", DEFAULT_METHOD, EXPLORE}:
        warn(
            f"{experiment.final} has no easier tasks, so a teacher has no choice; list some under "
            "`easier` in the experiment file, or with --set=easier.KEY=[...]"
        )
    plan = plan_for(experiment.family.tasks, budget_of(experiment))
    device_choice = choose_device(device, experiment.base_learner, [plan], trials * len(methods))
    with contextlib.ExitStack() as stack:
        stack.enter_context(device_choice.in_driver() if client else device_choice.entered())
        demonstrations = None
        if demos is not None:
            from jaxcur.training.demos import read_demos

            demonstrations = read_demos(demos, experiment, methods)
        path = stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out
        folder = stack.enter_context(TrainingFolder(path))
        defaults = defaults_for(experiment)
        experiment, settings = with_settings(experiment, LoopSettings(), defaults)
        if out is not None:
            from jaxcur.training.folder_claim import claim

            starts = _starts(policy, demonstrations)
            experiment, settings = claim(
                folder, experiment, settings, defaults, methods, loaded.origin, starts
            )
        pool = start_workers(experiment, workers, client, device_choice, most=trials * len(methods))
        stack.callback(pool.close)
        say_device(pool, experiment.name)
        driver = Driver(
            experiment,
            settings,
            folder,
            methods,
            trials,
            keep_going=keep_going,
            tensorboard=tensorboard,
            trust=trust,
            init=policy,
            demos=demonstrations,
            on_log=on_log,
        )
        cores = workers or loky.cpu_count()
        spare = stack.enter_context(contextlib.closing(SpareProcesses()))
        if driver.unfinished:
            drawn_family(experiment)  # Any levels are drawn once, before the runs need them.
            if out is not None and len(driver.unfinished) < cores:
                spare.prepare(min(cores, 3), "jaxcur.training.run_figures:warm_up")
            with contextlib.closing(Bar()) as bar:
                driver.train(pool, 1 if client else cores, bar if progress else None)
        first_run = folder.of_run(next(iter(methods)), 0)
        checkpoint = read_checkpoint(first_run)
        assert checkpoint
        options = f"{list(methods)}, trials={trials}, keep_going={keep_going}"
        records = {
            name: [driver.records[RunName(name, trial)] for trial in range(trials)]
            for name in methods
        }
        training = Training(
            final=experiment.finals[0],
            goals=experiment.goals,
            total_steps=budget_of(experiment),
            keep_going=keep_going,
            teachers=records,
            experiment=experiment,
            history=_history(checkpoint, experiment.family.family),
            agent_file=read_bytes(first_run / driver.file_name),
            best_run=driver.best_run.name,
            device=pool.platform(),
            command=command or f"jaxcur.train(<{experiment.name}>, {options})",
        )
        if out is not None:
            write_report(training, folder.path, spare)
    return training


def _starts(policy: Archive | None, demos: Demos | None) -> dict[str, object]:
    """Returns what the runs begin with, by the names under which a folder records those things."""
    starts: dict[str, object] = {}
    if demos:
        starts["the demonstrations"] = demos.episodes
    if policy:
        starts["the policy that it started from"] = dict(policy.arrays)
    return starts


def _history(checkpoint: Checkpoint, family: Family) -> History:
    """Returns the teacher's history of the agent that a run has chosen."""
    history = History(family.without(checkpoint.left_out))
    record = RunRecord.from_json(checkpoint.record)
    agent = prefix_of(record.winner, list(record.agents))
    set_state(history, within(f"{agent}teacher/history/", checkpoint.arrays))
    return history


def _is_usable(experiment: Experiment, method: str) -> bool:
    """Whether the teacher can train this experiment. If not, a warning gives the reason."""
    try:
        check_method(experiment, method)
    except InputError as error:
        warn(f"{method} is left out of all teachers: {error}")
        return False
    return True


def _changed(source: Source, **options: int | None) -> Experiment:
    """Loads the experiment, and replaces the settings for which `options` has a value."""
    changes: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if not isinstance(source, Experiment):
        return load_experiment(source, **changes)
    return source.replace(**changes) if changes else source
