"""The batch evaluator: trains what a list of curricula needs, and nothing twice."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from jaxcur import limits
from jaxcur.envs.capabilities import Levelled
from jaxcur.errors import InputError
from jaxcur.experiments.device_rule import choose_device
from jaxcur.experiments.loading import Source, experiment_of
from jaxcur.learners.interface import policy_saver
from jaxcur.parallel import jax_settings
from jaxcur.parallel.workers import say_device, start_workers
from jaxcur.progress_bars import Bar
from jaxcur.search.algorithms.problem import Costs
from jaxcur.search.algorithms.trials import Request, TrialResult, TrialSource
from jaxcur.search.execution.bars import expect
from jaxcur.search.execution.batch import Batch, RunsOf
from jaxcur.search.execution.luck import warn_of_lucky_phases
from jaxcur.search.execution.result_cache import ResultCache
from jaxcur.search.execution.scheduler import Scheduler, agents_that_fit, capacity_of
from jaxcur.search.planning import Planner
from jaxcur.search.results.result import Result, Score, StageResult
from jaxcur.search.results.scorer import Metric, Scorer, values_of_results, values_of_scores
from jaxcur.search.stage import Curriculum, Cutoff, Run, Stages
from jaxcur.search.store.blocks import cover
from jaxcur.storage.policy import write_policy
from jaxcur.validation import Count, Natural, checked
from jaxcur.xla.device import DeviceChoice

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_BATCH_SIZE = 2  # It must not follow the workers, since it changes what `auto` chooses.
OnProgress = Callable[[float], object]


class _Resources(NamedTuple):
    store: str | os.PathLike[str] | None
    agent_megabytes: int
    workers: int | None
    client: "Client | None"
    device: str | DeviceChoice


class Evaluator(Scorer):
    """Evaluates curricula by training on them. It is a context manager that closes itself.

    Args:
      experiment: An `Experiment`, a file's path or a bundled experiment's name.
      store: A SQLite file that keeps results between runs. It is created if need be.
      workers: How many cores to use. By default all, or every local accelerator.
      client: A `distributed.Client`, to train on its cluster instead.
      device: "cpu" or "gpu". With "auto", a GPU is used if a round of a search has enough agents.
      progress: True for a bar, or a function to call with each further number of curricula done.
      agent_megabytes: The most that the store spends on the agents of expensive stages.

    Attributes:
      steps: The learning steps that this evaluator has simulated.
      best_so_far: After Ctrl-C in `find_curriculum`, what the search had found.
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
        bar = Bar() if progress is True else progress or None
        resources = _Resources(store, agent_megabytes, workers, client, device)
        self._open(Planner(experiment_of(experiment)), resources)
        say_device(self._scheduler.workers, self.info.name)
        self.progress: OnProgress | None = bar

    def _open(
        self,
        planner: Planner,
        resources: _Resources,
        *,
        listed: bool = True,
        trials: range | None = None,
        scheduler: Scheduler | None = None,
    ) -> None:
        """Given another evaluator's `scheduler`, this one uses it and never closes it."""
        self.planner, self.experiment, self.steps = planner, planner.experiment, 0
        self.best_so_far: Any = None
        self._trials, self._runs_of = trials or range(self.experiment.trials), RunsOf(planner)
        self.info = dataclasses.replace(planner.info, trials=len(self._trials))
        self._owns_scheduler = scheduler is None
        self._scheduler = scheduler or _new_scheduler(planner, resources, listed=listed)
        # The evaluators that derive from this one keep its device, and so share its stored runs.
        self._resources = resources._replace(device=self._scheduler.workers.device)

    def _derived(self, planner: Planner, **options: Any) -> "Evaluator":
        other = Evaluator.__new__(Evaluator)
        other._open(planner, self._resources, **options)  # noqa: SLF001
        other.progress = self.progress
        return other

    def close(self) -> None:
        """Frees the store and the cached agents. A client stays open."""
        if self._owns_scheduler:
            expect(self.progress, None)
            self._scheduler.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        trials = len(self._trials)
        return f"<Evaluator of {self.info.name!r}: {trials} trials, {self.steps:,} steps so far>"

    @property
    def cores(self) -> int:
        return self._scheduler.workers.count()

    @property
    def device(self) -> str:
        """Where it trains: "cpu" or "gpu"."""
        return self._scheduler.backend

    def in_driver(self) -> contextlib.AbstractContextManager[None]:
        """Has JAX compute on this evaluator's device, in the calling thread."""
        return self._scheduler.workers.device.in_driver()

    def for_experiment(self, experiment: Source) -> "Evaluator":
        """Returns a new evaluator with this one's workers and progress, even after `close`.

        Its runs go into the same store, but not its curricula, which the user never asked for.
        """
        return self._derived(Planner(experiment_of(experiment)), listed=False)

    def on_trials(self, trials: range) -> "Evaluator":
        """Returns an evaluator for other trials. It borrows this one's store and workers."""
        if not (isinstance(trials, range) and trials):
            raise InputError(f"trials: should be a range that is not empty, not {trials!r:.60}")
        self.experiment.check_trials(len(trials))
        return self._derived(self.planner, trials=trials, scheduler=self._scheduler)

    @property
    def closed(self) -> bool:
        return self._scheduler.closed

    def scores_everywhere(self, curriculum: Curriculum) -> np.ndarray:
        """Returns [stages, tasks, trials]: the agent after each stage, evaluated on every task."""
        scheduler, runs = self._scheduler, self._runs_of(curriculum)[: len(curriculum) + 1]
        parts = [scheduler.split(Run(self._trials, stages)) for stages in runs]
        return np.array([np.hstack(list(map(scheduler.evaluate_everywhere, p))) for p in parts])

    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[Result]:
        allowed, tasks = self._checked(curricula), self.experiment.tasks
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
        """`in_order` promises that later batches follow this one depth first."""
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
        """Writes one trial's agent as it leaves the first final task, for `load_policy`."""
        (allowed,), learner = self._checked([curriculum]), self.experiment.base_learner
        if trial >= len(self._trials):
            raise InputError(f"trial: there are {len(self._trials)}, from 0, and no {trial}")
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
        first, batches, found = self._trials[0], {}, {}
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
        shared = self.planner, self._scheduler.results, self._runs_of
        return Batch(*shared, curricula, trials, cutoff=cutoff, curves=curves)

    def _train(self, batches: Sequence[Batch], count: int, *, in_order: bool = False) -> None:
        """Trains what the batches lack, and reports that as `count` curricula of progress."""
        scheduler = self._scheduler
        missing = {
            p: batch for batch in batches for run in batch.missing() for p in scheduler.split(run)
        }
        if not missing:
            return self._report(count)
        last = tuple(map(self.planner.space.stage, batches[-1].curricula[-1]))

        def worth_caching(run: Run) -> bool:
            """Whether a later batch may extend the run's agents."""
            if run.stage.is_final or len(run.stages) >= self.info.max_length:
                return False
            return not in_order or run.stages == last[: len(run.stages)]

        curves = batches[0].curves
        for result, share in scheduler.train(missing, curves=curves, worth_caching=worth_caching):
            self.steps += result.steps
            for run in result.blocks.keys() & missing.keys():
                missing[run].add(run, result.blocks[run])
            self._report(share * count)

    def _report(self, curricula: float) -> None:
        if self.progress:
            self.progress(curricula)


def _new_scheduler(planner: Planner, resources: _Resources, *, listed: bool) -> Scheduler:
    experiment = planner.experiment
    family = experiment.family.family
    if not family.target.is_one_task:
        raise InputError("a search needs one final task, and `vary` makes many; use `jaxcur train`")
    for name in itertools.compress(family.axes, family.is_range):
        raise InputError(
            f"a search needs lists of easier values, and {name} is a range; list some of its "
            "values, or use `jaxcur train`"
        )
    limits.enforce(family.size, limits.TASKS, "tasks in a family", "use fewer, or `jaxcur train`")
    for stage in (*planner.space.names, *experiment.finals):
        planner.plan(stage)  # The learner may refuse it.
    settings, agent_bytes = jax_settings.current(), resources.agent_megabytes * 10**6
    device = device_for(planner, resources.device)
    with device.in_driver():
        for name in () if resources.client else (*experiment.sources, *experiment.finals):
            agents_that_fit(planner, (planner.space.stage(name),))
    for task in experiment.tasks:
        if isinstance(task.domain, Levelled):
            task.domain.draw_levels()
    workers = start_workers(experiment, resources.workers, resources.client, device)
    with device.in_driver():  # A learner's key may depend on how the device batches it.
        results = ResultCache(
            planner,
            settings,
            resources.store,
            agent_bytes,
            listed=listed,
            backend=lambda: capacity_of(workers, planner).backend,
        )
    return Scheduler(planner, workers, results)


def device_for(
    planner: Planner, asked: str | DeviceChoice, curricula: int | None = None
) -> DeviceChoice:
    """Chooses the device for so many curricula at once. By default, for a greedy search's round."""
    stages = planner.space.names
    plans = (planner.plan(name).for_learner for name in (*stages, *planner.experiment.finals))
    agents = planner.experiment.trials * (curricula or max(1, len(stages)))
    return choose_device(asked, planner.learner, plans, agents)


def evaluator_for(given: Evaluator | Source) -> contextlib.AbstractContextManager[Evaluator]:
    """Leaves a caller's own evaluator open, and closes one that it makes."""
    return contextlib.nullcontext(given) if isinstance(given, Evaluator) else Evaluator(given)
