"""The batch evaluator: trains what a list of curricula needs, and nothing twice."""

import collections
import contextlib
import copy
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxcur import limits
from jaxcur.curricula.run import Names, Run
from jaxcur.curricula.stage import GLIMPSE, JUMPSTART, Curriculum
from jaxcur.errors import InputError
from jaxcur.execution import jax_settings, memory
from jaxcur.execution.progress import Bar, expect
from jaxcur.execution.result_cache import ResultCache
from jaxcur.execution.scheduler import Scheduler
from jaxcur.execution.workers import start_workers
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.files import Source, as_experiment
from jaxcur.experiments.planning import cut_plan
from jaxcur.learners.session import UNSAVABLE, PausingLearner
from jaxcur.results.curves import Curve, join_curves, mean_curves
from jaxcur.results.metrics import reaches
from jaxcur.results.result import Result, Score, StageResult, expand
from jaxcur.results.scorer import Metric, Scorer
from jaxcur.results.store.blocks import Block, cover
from jaxcur.search.problem import Costs
from jaxcur.search.trials import Request, RunTrials, TrialResult, TrialSource
from jaxcur.validation import Count, Natural, checked

if TYPE_CHECKING:
    from distributed import Client

OnProgress = Callable[[float], object]
_Runs = Mapping[Curriculum, Sequence[Names]]
_Blocks = Mapping[Names, Sequence[Block]]  # Each run's results, in the order of the trials.


class Evaluator(Scorer):
    """Evaluates curricula by training on them. It is a context manager that closes itself.

    Args:
      experiment: An `Experiment`, a file's path or a bundled experiment's name.
      store: A SQLite file that keeps results between runs. It is created if need be.
      workers: How many cores to use. By default all, or every local accelerator.
      client: A `distributed.Client`, to train on its cluster instead.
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
        progress: OnProgress | bool | None = None,
        agent_megabytes: Natural = limits.STORED_AGENT_MEGABYTES,
    ) -> None:
        self.progress: OnProgress | None = Bar() if progress is True else progress or None
        self._store, self._agent_bytes = store, agent_megabytes * 10**6
        self._count, self._client = workers, client
        self._open(as_experiment(experiment), listed=True)

    def _open(self, experiment: Experiment, *, listed: bool) -> None:
        self.experiment, self.outline, self.steps = experiment, experiment.outline, 0
        self.best_so_far: Any = None
        self._cut = ""  # Follows the names of final tasks that are cut short.
        self._remembered = functools.lru_cache(2**12)(experiment.remembered)
        for stage in (*experiment.curricula.names, *experiment.finals):
            experiment.plan(stage)  # The learner may refuse it.
        settings = jax_settings.current()
        started = start_workers(experiment, settings, self._count, self._client)
        ledger = ResultCache(experiment, settings, self._store, self._agent_bytes, listed=listed)
        self._scheduler = Scheduler(experiment, started, ledger)
        self._trials, self._owns_trainer = range(experiment.trials), True

    def close(self) -> None:
        """Frees the store and the cached agents. A client stays open."""
        if self._owns_trainer:
            expect(self.progress, None)
            self._scheduler.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        trials = len(self._trials)
        return f"<Evaluator of {self.outline.name!r}: {trials} trials, {self.steps:,} steps so far>"

    @property
    def cores(self) -> int:
        return self._scheduler.workers.count()

    def for_experiment(self, experiment: Source) -> "Evaluator":
        """Returns a new evaluator with this one's workers and progress, even after `close`.

        Its runs go into the same store, but not its curricula, which the user never asked for.
        """
        other = copy.copy(self)
        other._open(as_experiment(experiment), listed=False)  # noqa: SLF001
        return other

    def on_trials(self, trials: range) -> "Evaluator":
        """Returns an evaluator for other trials. It borrows this one's store and workers."""
        if not (isinstance(trials, range) and trials):
            raise InputError(f"trials: should be a range that is not empty, not {trials!r:.60}")
        self.experiment.check_trials(len(trials))
        other = copy.copy(self)
        vars(other).update(_trials=trials, _owns_trainer=False, steps=0)
        other.outline = dataclasses.replace(self.outline, trials=len(trials))
        return other

    @property
    def closed(self) -> bool:
        return self._scheduler.closed

    def scores_everywhere(self, curriculum: Curriculum) -> np.ndarray:
        """Returns [stages, tasks, trials]: the agent after each stage, evaluated on every task."""
        runs = self._runs(curriculum)[: len(curriculum) + 1]
        for_trials = [self._scheduler.split(names, self._trials) for names in runs]
        return np.array(
            [np.hstack(list(map(self._scheduler.examine, each))) for each in for_trials]
        )

    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[Result]:
        allowed, tasks = self._checked(curricula), self.experiment.tasks
        points = len(allowed) * len(self._trials) * max(task.episodes or 0 for task in tasks)
        memory.how_many_fit(16 * points, "keeping these curves", "ask for fewer curricula at once")
        runs = self._runs_of(allowed)
        blocks = self._blocks(allowed, runs, curves=True)
        stage_result = functools.cache(lambda names: self._stage_result(names, blocks[names]))
        results = []
        for curriculum, score in zip(allowed, self._assemble(allowed, runs, blocks), strict=True):
            stages = tuple(map(stage_result, runs[curriculum]))
            per_trial = expand(score.summary, score.source_steps, self.outline)
            returns, actions, evaluations = mean_curves([s[3:] for s in stages[len(curriculum) :]])
            results.append(Result(curriculum, per_trial, returns, actions, evaluations, stages))
        return results

    def _stage_result(self, names: Names, blocks: Sequence[Block]) -> StageResult:
        curves = [curve for block in blocks if (curve := block.unpacked())]
        whole = join_curves(curves) if len(curves) == len(blocks) else Curve(None, None)
        steps = np.concatenate([block.summary[-1] for block in blocks]).astype(np.int64)
        until = getattr(self.experiment.plan(names[-1]), "until", None)
        promoted = (
            np.zeros(len(steps), bool) if until is None else reaches(whole.returns[:, -1], until)
        )
        return StageResult(names[-1], steps, promoted, *whole[:3])

    @checked
    def save_policy(
        self, curriculum: Sequence[str], path: str | os.PathLike[str], *, trial: Natural = 0
    ) -> None:
        """Writes one trial's agent as it leaves the first final task, for `load_policy`."""
        (allowed,), experiment = self._checked([curriculum]), self.experiment
        if trial >= len(self._trials):
            raise InputError(f"trial: there are {len(self._trials)}, from 0, and no {trial}")
        run = Run(self._trials[trial : trial + 1], self._runs(allowed)[len(allowed)])
        learner = saving_learner(experiment)
        agents = self._scheduler.replay(run).agents
        learner.policy(agents, experiment.by_name[run.stage]).save(path)

    def _checked(self, curricula: Iterable[Sequence[str]]) -> list[Curriculum]:
        return list(map(self.experiment.curriculum, curricula))

    def scores(self, curricula: Sequence[Curriculum], *, in_order: bool = False) -> list[Score]:
        """`in_order` promises that later batches follow this one depth first."""
        runs = self._runs_of(curricula)
        blocks = self._blocks(curricula, runs, curves=False, in_order=in_order)
        return self._assemble(curricula, runs, blocks)

    def remembered(self, names: Names) -> Names:
        return self._remembered(names)

    def costs(self, curriculum: Curriculum) -> Costs:
        runs, starts = self._runs(curriculum), {}
        for names in runs if len(self.outline.durations) > 1 else ():
            if shorter := self.experiment.shorter(names[-1]):
                starts[names] = *names[:-1], shorter
                runs.append(starts[names])
        stored = self._scheduler.ledger.blocks(runs, self._trials, curves=False)
        steps = {
            n: sum(b.steps for b in cover(each, self._trials)[0]) for n, each in stored.items()
        }
        return {names: steps[names] - steps.get(starts.get(names, ()), 0) for names in steps}

    def trial_source(self, metric: Metric) -> TrialSource:
        def cut_short(cut: str) -> RunTrials | None:
            finals = self.outline.finals
            possible = all(cut_plan(self.experiment, final, cut) for final in finals)
            return functools.partial(self._run_trials, metric, cut) if possible else None

        only_start = set(weights := self.weights(metric)) == {"jumpstart"}
        brief = cut_short(JUMPSTART) if only_start else None
        return TrialSource(
            run=brief or functools.partial(self._run_trials, metric, ""),
            runs_of=lambda curriculum: self._runs(curriculum, JUMPSTART if brief else ""),
            most=limits.TRIALS,
            usual=len(self._trials),
            width=self._scheduler.width,
            glimpse=cut_short(GLIMPSE) if weights and not only_start else None,
        )

    def _run_trials(
        self, metric: Metric, cut: str, requests: Sequence[Request]
    ) -> list[TrialResult]:
        """Trains all that the requests need as one batch, and then looks up each trial."""
        curricula: dict[int, list[Curriculum]] = collections.defaultdict(list)
        for curriculum, trial in requests:
            curricula[trial].append(curriculum)
        views = {
            t: self.on_trials(range(self._trials[0] + t, self._trials[0] + t + 1))
            for t in curricula
        }
        missing, outcomes = [], {}
        for trial, view in views.items():
            vars(view).update(_cut=cut, progress=None)
            runs = view._runs_of(curricula[trial])  # noqa: SLF001
            missing += view._stored(runs, curves=callable(metric))[1]  # noqa: SLF001
        for _ in (
            self._train(missing, [], curves=callable(metric), in_order=False) if missing else ()
        ):
            pass
        for trial, view in views.items():
            values = view.per_trial(curricula[trial], metric)[:, 0].tolist()
            for curriculum, value in zip(curricula[trial], values, strict=True):
                outcomes[curriculum, trial] = TrialResult(value, view.costs(curriculum))
        return [outcomes[request] for request in requests]

    def _runs(self, curriculum: Curriculum, cut: str | None = None) -> list[Names]:
        return self.runs(curriculum, self._cut if cut is None else cut)

    def _runs_of(self, curricula: Sequence[Curriculum]) -> _Runs:
        """Refuses a batch that cannot be trained."""
        if self._scheduler.closed:
            raise InputError("this evaluator is closed; make a new one")
        amount, advice = len(curricula) * len(self._trials), "ask for fewer at once"
        limits.enforce(amount, limits.CURRICULUM_TRIALS, "curricula times trials", advice)
        for stage in set().union(*curricula):
            self.experiment.plan(stage)
        return {curriculum: self.runs(curriculum, self._cut) for curriculum in curricula}

    def _stored(self, runs: _Runs, *, curves: bool) -> tuple[dict[Names, list[Block]], list[Run]]:
        """Returns what the store has of the runs, and those that it lacks."""
        needed = dict.fromkeys(itertools.chain.from_iterable(runs.values()))
        found = self._scheduler.ledger.blocks(needed, self._trials, curves=curves)
        gaps = [(names, gap) for names in needed for gap in cover(found[names], self._trials)[1]]
        return found, [run for gap in gaps for run in self._scheduler.split(*gap)]

    def _blocks(
        self, curricula: Sequence[Curriculum], runs: _Runs, *, curves: bool, in_order: bool = False
    ) -> _Blocks:
        """Returns the results of all runs in the curricula, after training those not stored."""
        found, missing = self._stored(runs, curves=curves)
        if missing:
            for run, block in self._train(missing, curricula, curves=curves, in_order=in_order):
                if run.names in found:
                    found[run.names].append(block if curves else block._replace(curve=None))
        self._report(0 if missing else len(curricula))
        return {names: cover(blocks, self._trials)[0] for names, blocks in found.items()}

    def _train(
        self, runs: Sequence[Run], curricula: Sequence[Curriculum], *, curves: bool, in_order: bool
    ) -> Iterator[tuple[Run, Block]]:
        def worth_caching(run: Run) -> bool:
            """Whether a later batch may extend the run's agents."""
            extensible = len(run.names) < self.outline.max_length + (
                len(self.outline.durations) > 1
            )
            if self.experiment.is_final(run.stage) or not extensible:
                return False
            last = curricula[-1][: len(run.names)] if in_order else ()
            siblings = len(self.outline.durations) > 1 and run.names[:-1] == last[:-1]
            return not in_order or run.names == last or siblings

        for outcome, share in self._scheduler.train(
            runs, curves=curves, worth_caching=worth_caching
        ):
            self.steps += outcome.steps
            yield from outcome.blocks.items()
            self._report(share * len(curricula))

    def _assemble(
        self, curricula: Sequence[Curriculum], runs: _Runs, blocks: _Blocks
    ) -> list[Score]:
        joined = {names: _joined([b.summary for b in parts], 1) for names, parts in blocks.items()}
        scores = []
        for curriculum in curricula:
            sources, finals = (
                runs[curriculum][: len(curriculum)],
                runs[curriculum][len(curriculum) :],
            )
            steps = sum((joined[source][0] for source in sources), np.zeros(len(self._trials)))
            remembered = len(sources[-1]) if sources else 0, max(map(len, finals)) - 1
            scores.append(
                Score(_joined([joined[names] for names in finals], 0), steps, *remembered)
            )
        if not self._cut:
            self._scheduler.ledger.record(self._trials, dict(zip(curricula, scores, strict=True)))
        return scores

    def _report(self, curricula: float) -> None:
        if self.progress:
            self.progress(curricula)


def _joined(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    return np.concatenate(arrays, axis) if len(arrays) > 1 else arrays[0]


def saving_learner(experiment: Experiment) -> PausingLearner:
    """Returns the learner, if its agents can be saved."""
    learner = experiment.active_learner
    if not isinstance(learner, PausingLearner):
        raise InputError(UNSAVABLE)
    learner.check_saving()
    return learner


def evaluator_for(given: Evaluator | Source) -> contextlib.AbstractContextManager[Evaluator]:
    """Leaves a caller's own evaluator open, and closes one that it makes."""
    return contextlib.nullcontext(given) if isinstance(given, Evaluator) else Evaluator(given)
