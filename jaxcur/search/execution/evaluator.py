"""The batch evaluator: trains what a list of curricula needs, and nothing twice."""

import collections
import contextlib
import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxcur import limits
from jaxcur.errors import InputError
from jaxcur.experiments.loading import Source, experiment_of
from jaxcur.learners.interface import policy_saver
from jaxcur.parallel.workers import say_device
from jaxcur.progress_bars import Bar
from jaxcur.search.algorithms.problem import Costs, Request, TrialResult, TrialSource
from jaxcur.search.execution.batches import Batch, RunsOf, warn_of_lucky_phases
from jaxcur.search.execution.scheduler import EvaluatorSettings, start_scheduler
from jaxcur.search.planning import Planner
from jaxcur.search.results.scorer import (
    Metric,
    Result,
    Score,
    Scorer,
    StageResult,
    values_of_results,
    values_of_scores,
)
from jaxcur.search.space import Curriculum, Cutoff, Run, Stages
from jaxcur.search.store import cover
from jaxcur.storage.policy import write_policy
from jaxcur.validation import Count, Natural, checked
from jaxcur.xla.device import DeviceChoice

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_BATCH_SIZE = 2  # It must not follow the workers, since it changes what `auto` chooses.
OnProgress = Callable[[float], object]


@dataclasses.dataclass
class _StepCount:
    """An evaluator shares this with its copies that differ only in where they report progress."""

    steps: int = 0


class Evaluator(Scorer):
    """Evaluates curricula by training on them, and trains nothing twice for the same result.

    It is a context manager that closes itself.

    Args:
      experiment: An `Experiment`, a file's path or a bundled experiment's name.
      store: A SQLite file that keeps results between runs. It is created if need be.
      workers: How many cores to use. By default all, or every local accelerator.
      client: A `distributed.Client`, to train on its cluster instead.
      device: "cpu" or "gpu". With "auto", a GPU is used if a round of a search has enough agents.
      progress: True for a bar, or a function to call with each further number of curricula done.
      agent_megabytes: The most that the store spends on the agents of expensive stages.

    Attributes:
      experiment: The `Experiment` that it trains.
      best_so_far: After Ctrl-C in `find_curriculum`, what the search had found.

    Raises:
      InputError: If the experiment cannot be searched, or the store cannot be opened.
    """

    @checked
    def __init__(
        self,
        experiment: Source,
        *,
        store: str | os.PathLike[str] | None = None,
        workers: Count | None = None,
        client: "Client | None" = None,
        device: str | DeviceChoice = "auto",
        progress: OnProgress | bool | None = None,
        agent_megabytes: Natural = limits.STORED_AGENT_MEGABYTES,
    ) -> None:
        self._progress: OnProgress | None = Bar() if progress is True else progress or None
        self._settings = EvaluatorSettings(store, agent_megabytes, workers, client, device)
        self._open(experiment, listed=True)
        say_device(self._scheduler.workers, self.info.name)

    def _open(self, experiment: Source, *, listed: bool) -> None:
        """Starts workers and opens the store. `listed` has the store keep whole curricula too."""
        self.planner = Planner(experiment_of(experiment))
        self.experiment, self._runs_of = self.planner.experiment, RunsOf(self.planner)
        self._scheduler = start_scheduler(self.planner, self._settings, listed=listed)
        self._owns_scheduler = True
        # The evaluators that derive from this one keep its device, and so share its stored runs.
        self._settings = self._settings._replace(device=self._scheduler.workers.device)
        self._start_on(range(self.experiment.trials))

    def _start_on(self, trials: range) -> None:
        self._trials = trials
        self._count = _StepCount()
        self.info = dataclasses.replace(self.planner.info, trials=len(trials))
        self.best_so_far: Any = None

    def _borrowing_copy(self, progress: OnProgress | None) -> Self:
        """Returns a copy that uses this evaluator's store and workers, and never closes them."""
        other = copy.copy(self)
        other._owns_scheduler, other._progress = False, progress  # noqa: SLF001
        return other

    def close(self) -> None:
        """Frees the store and the cached agents. A Dask client stays open."""
        if self._owns_scheduler:
            self.expect(None)
            self._scheduler.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        trials = len(self._trials)
        return f"<Evaluator of {self.info.name!r}: {trials} trials, {self.steps:,} steps so far>"

    @property
    def steps(self) -> int:
        """The learning steps that this evaluator has simulated."""
        return self._count.steps

    @property
    def cores(self) -> int:
        """The number of workers."""
        return self._scheduler.workers.count()

    @property
    def device(self) -> str:
        """Where the workers train: "cpu" or "gpu"."""
        return self._scheduler.backend

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._scheduler.closed

    @property
    def progress(self) -> OnProgress | None:
        """The function that is called with each further number of curricula done."""
        return self._progress

    @property
    def bar(self) -> Bar | None:
        """`progress`, if that is jaxcur's own bar and not a user's function."""
        return self._progress if isinstance(self._progress, Bar) else None

    def expect(self, total: int | None, unit: str = "curricula") -> None:
        """Ends the bar that is showing, if there is one, and sets up the next.

        Args:
          total: The amount of work that comes next, if it is known.
          unit: What the bar calls that work.
        """
        if self.bar:
            self.bar.expect(total, unit)

    def with_progress(self, progress: OnProgress | None) -> Self:
        """Makes a view of this evaluator that reports its progress elsewhere.

        Args:
          progress: Called with each further number of curricula done. None reports nothing.

        Returns:
          An evaluator with the same trials, store, workers and count of steps.
        """
        return self._borrowing_copy(progress)

    def quiet(self) -> Self:
        return self.with_progress(None)

    @contextlib.contextmanager
    def showing_bar(self, wanted: bool) -> Iterator[Self]:
        """Gives a block of work a progress bar, and ends any bar afterwards.

        Args:
          wanted: Whether to show a bar even if this evaluator has none.

        Yields:
          The evaluator to work with.
        """
        evaluator = self.with_progress(Bar()) if wanted and not self.bar else self
        try:
            yield evaluator
        finally:
            evaluator.expect(None)

    def in_driver(self) -> contextlib.AbstractContextManager[None]:
        """Has JAX compute on this evaluator's device, in the calling thread.

        Returns:
          A context manager.
        """
        return self._scheduler.workers.device.in_driver()

    def for_experiment(self, experiment: Source) -> Self:
        """Makes an evaluator of another experiment with the same settings, even after `close`.

        Its runs go into the same store, but not its curricula, which the user never asked for.

        Args:
          experiment: An `Experiment`, a file's path or a bundled experiment's name.

        Returns:
          A new evaluator, which the caller has to close.
        """
        other = copy.copy(self)
        other._open(experiment, listed=False)  # noqa: SLF001
        return other

    def on_trials(self, trials: range) -> Self:
        """Makes an evaluator for other trials, which borrows this one's store and workers.

        Args:
          trials: The trials' numbers, from which their random numbers follow.

        Returns:
          An evaluator with its own count of steps.

        Raises:
          InputError: If the range is empty or too long.
        """
        if not (isinstance(trials, range) and trials):
            raise InputError(f"trials: should be a range that is not empty, not {trials!r:.60}")
        self.experiment.check_trials(len(trials))
        other = self._borrowing_copy(self._progress)
        other._start_on(trials)  # noqa: SLF001
        return other

    def scores_everywhere(self, curriculum: Curriculum) -> np.ndarray:
        """Evaluates the agents on every task after each stage, which shows what they forget.

        Args:
          curriculum: The first final task follows it, as a last stage.

        Returns:
          [stages, tasks, trials] mean returns.
        """
        scheduler, runs = self._scheduler, self._runs_of(curriculum)[: len(curriculum) + 1]
        parts = [scheduler.split(Run(self._trials, stages)) for stages in runs]
        return np.array([np.hstack(list(map(scheduler.evaluate_everywhere, p))) for p in parts])

    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[Result]:
        """Trains on each curriculum and then on the final task. Many train together, and faster.

        Args:
          curricula: Each is a sequence of stages' names. The empty one is the final task alone.

        Returns:
          A `Result` for each curriculum, with its learning curves.

        Raises:
          InputError: If a name is unknown, or the evaluator is closed.
          TrainingError: If the learner raises an error. What had finished is kept.
        """
        allowed = self._checked(curricula)
        tasks = self.experiment.tasks
        points = len(allowed) * len(self._trials) * max(task.episodes or 0 for task in tasks)
        limits.how_many_fit(
            {"ask for fewer curricula at once": 16 * points}, "keeping these curves"
        )
        batch = self._batch(allowed, self._trials, curves=True)
        self._train([batch], len(allowed))
        results = batch.results()
        warn_of_lucky_phases(self.planner, results)
        return results

    def scores(self, curricula: Sequence[Curriculum], *, in_order: bool = False) -> list[Score]:
        """Like `evaluate`, without curves, for curricula that are known to be allowed.

        Args:
          curricula: Tuples of stages' names.
          in_order: Promises that later batches follow depth first, so fewer agents are cached.

        Returns:
          A `Score` for each curriculum.
        """
        batch = self._batch(curricula, self._trials, curves=False)
        self._train([batch], len(curricula), in_order=in_order)
        return batch.scores()

    def last_stages(self, sequences: Sequence[tuple[str, ...]]) -> list[StageResult]:
        """Trains sequences of stages together, and adds no final task to them.

        Args:
          sequences: Each has one or more names of stages. The last may name a final task.

        Returns:
          The curves of each sequence's last stage.
        """
        batch = Batch(
            planner=self.planner,
            cache=self._scheduler.results,
            runs_of=self._runs_of.last_only,
            curricula=sequences,
            trials=self._trials,
            curves=True,
        )
        self._train([batch], len(sequences))
        return batch.last_stages()

    @checked
    def save_policy(
        self, curriculum: Sequence[str], path: str | os.PathLike[str], *, trial: Natural = 0
    ) -> None:
        """Writes one trial's agent as it leaves the first final task, for `load_policy`.

        Args:
          curriculum: The stages' names. The agent is trained again if it is not cached.
          path: The file to write, such as "agent.npz".
          trial: Counts from 0 among this evaluator's trials.

        Raises:
          InputError: If there is no such trial, or the learner cannot save a policy.
        """
        (allowed,), learner = self._checked([curriculum]), self.experiment.base_learner
        if trial >= len(self._trials):
            raise InputError(
                f"trial: there are {len(self._trials)} trials, numbered from 0, and no trial "
                f"{trial}"
            )
        saver = policy_saver(learner)
        run = Run(self._trials[trial : trial + 1], self._runs_of(allowed)[len(allowed)])
        agents, diverged, _ = self._scheduler.replay(run)
        policy = saver.policy(agents, self.experiment.by_name[run.stage.name])
        write_policy(path, policy, diverged=bool(diverged[0]))

    def _checked(self, curricula: Iterable[Sequence[str]]) -> list[Curriculum]:
        return list(map(self.planner.curriculum, curricula))

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self.planner.remembered(names)

    def costs(self, curriculum: Curriculum) -> Costs:
        return self._costs(self._runs_of(curriculum), self._trials)

    def _costs(self, runs: list[Stages], trials: range) -> Costs:
        stored = self._scheduler.results.blocks(runs, trials, curves=False)
        return {
            stages: sum(block.steps for block in cover(blocks, trials)[0])
            for stages, blocks in stored.items()
        }

    def trial_source(self, metric: Metric) -> TrialSource:
        finals = map(self.planner.space.stage, self.info.finals)
        only_jumpstart = set(self.weights(metric)) == {"jumpstart"}
        can_cut = only_jumpstart and all(map(self.planner.jumpstart_plan, finals))
        cutoff: Cutoff = "jumpstart" if can_cut else "all"
        return TrialSource(
            run=functools.partial(self._run_trials, metric, cutoff),
            runs_of=functools.partial(self._runs_of, cutoff=cutoff),
            most=limits.TRIALS,
            usual=len(self._trials),
            width=DEFAULT_BATCH_SIZE,
        )

    def _run_trials(
        self, metric: Metric, cutoff: Cutoff, requests: Sequence[Request]
    ) -> list[TrialResult]:
        """Trains all that the requests need together."""
        by_trial: dict[int, list[Curriculum]] = collections.defaultdict(list)
        for curriculum, trial in requests:
            by_trial[trial].append(curriculum)
        first = self._trials[0]
        batches = {}
        found = {}
        for trial, curricula in by_trial.items():
            trials = range(first + trial, first + trial + 1)
            batches[trial] = self._batch(curricula, trials, cutoff, curves=callable(metric))
        self._train(list(batches.values()), 0)
        for trial, batch in batches.items():
            if callable(metric):
                values = values_of_results(batch.results(), metric)
            else:
                weights = self.weights(metric)
                values = values_of_scores(batch.scores(), weights, self.info)
            for curriculum, (value,) in zip(batch.curricula, values.tolist(), strict=True):
                costs = self._costs(self._runs_of(curriculum, cutoff), batch.trials)
                found[curriculum, trial] = TrialResult(value, costs)
        return [found[request] for request in requests]

    def _batch(
        self,
        curricula: Sequence[Curriculum],
        trials: range,
        cutoff: Cutoff = "all",
        *,
        curves: bool,
    ) -> Batch:
        if self._scheduler.closed:
            raise InputError("this evaluator is closed; make a new one")
        return Batch(
            planner=self.planner,
            cache=self._scheduler.results,
            runs_of=self._runs_of,
            curricula=curricula,
            trials=trials,
            cutoff=cutoff,
            curves=curves,
        )

    def _train(self, batches: Sequence[Batch], count: int, *, in_order: bool = False) -> None:
        """Trains what the batches lack, and reports that as `count` curricula of progress."""
        scheduler = self._scheduler
        missing = {
            part: batch
            for batch in batches
            for run in batch.missing()
            for part in scheduler.split(run)
        }
        if not missing:
            return self._report(count)
        last = self.planner.stages(batches[-1].curricula[-1])

        def worth_caching(run: Run) -> bool:
            """Whether a later batch may extend the run's agents."""
            if run.stage.is_final or len(run.stages) >= self.info.max_length:
                return False
            return not in_order or run.stages == last[: len(run.stages)]

        curves = batches[0].curves
        for result, share in scheduler.train(missing, curves=curves, worth_caching=worth_caching):
            self._count.steps += result.steps
            for run in result.blocks.keys() & missing.keys():
                missing[run].add(run, result.blocks[run])
            self._report(share * count)

    def _report(self, curricula: float) -> None:
        if self._progress:
            self._progress(curricula)


def evaluator_for(source: Evaluator | Source) -> contextlib.AbstractContextManager[Evaluator]:
    """Leaves a caller's own evaluator open, and closes one that it makes."""
    return contextlib.nullcontext(source) if isinstance(source, Evaluator) else Evaluator(source)
