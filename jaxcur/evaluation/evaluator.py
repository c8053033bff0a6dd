"""The batch evaluator: trains what a list of curricula needs, and nothing twice."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import cachetools
import jax
import numpy as np

from jaxcur import limits
from jaxcur.evaluation.fingerprint import fingerprint
from jaxcur.evaluation.jobs import Job, Run
from jaxcur.evaluation.metrics import Goals
from jaxcur.evaluation.results import Result, Score, expand
from jaxcur.evaluation.schedule import RunTree, train_tree
from jaxcur.evaluation.scorer import Outline, Scorer
from jaxcur.evaluation.store import Row, Store, unpack_curve
from jaxcur.evaluation.workers import start_workers
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.files import as_experiment
from jaxcur.search.space import Curriculum

_CACHE_BYTES = 256 * 2**20  # Of agents that a later batch may extend.
Names = tuple[str, ...]


class Evaluator(Scorer):
    """Evaluates curricula by training on them.

    Args:
      experiment: An `Experiment`, a file's path or a bundled experiment's name.
      store: A SQLite file that keeps results between runs. It is created if need be.
      workers: How many cores to use. By default all, or every local accelerator.
      client: A `distributed.Client`, to train on its cluster instead.
      progress: Called with each further number of curricula done, whole or not.

    Attributes:
      steps: The learning steps that this evaluator has simulated.
    """

    def __init__(
        self,
        experiment: Experiment | str | os.PathLike[str],
        *,
        store: str | os.PathLike[str] | None = None,
        workers: int | None = None,
        client: Any = None,
        progress: Callable[[float], object] | None = None,
    ) -> None:
        self.experiment = experiment = as_experiment(experiment)
        self.progress, self.steps = progress, 0
        self._goals = Goals.of(experiment)
        self.outline = Outline(
            name=experiment.name,
            sources=experiment.sources,
            final=experiment.final,
            max_length=experiment.longest,
            trials=experiment.trials,
            seed=experiment.seed,
            transfer="custom" if experiment.learner else experiment.transfer,
            missing=self._goals.missing(),
        )
        self._learner = experiment.active_learner
        self._remember = functools.lru_cache(2**14)(self._learner.remembered)
        self._workers = start_workers(experiment, workers, client)
        key = "" if store is None else fingerprint(experiment)
        self._store = Store(store)
        self._number = self._store.register(key, self.outline)
        self._trials = range(experiment.trials)
        self._agents: cachetools.LRUCache[Run, Any] = cachetools.LRUCache(_CACHE_BYTES, _size_of)

    def on_trials(self, trials: range) -> "Evaluator":
        """Returns an evaluator for other trials, with the same store and workers."""
        self.experiment.check_trials(len(trials))
        other = copy.copy(self)
        other._trials, other.steps = trials, 0
        other.outline = dataclasses.replace(self.outline, trials=len(trials))
        return other

    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[Result]:
        checked = self._checked(curricula)
        rows = self._rows(checked, curves=True)
        results = []
        for curriculum, score in zip(checked, self._assemble(checked, rows), strict=True):
            blocks = [unpack_curve(row.curve or b"") for row in rows[self._runs(curriculum)[-1]]]
            curves = map(np.concatenate, zip(*blocks, strict=True))
            results.append(Result(curriculum, expand(score.summary, score.source_steps), *curves))
        return results

    def _scores(self, curricula: Sequence[Curriculum], *, in_order: bool = False) -> list[Score]:
        """`in_order` promises that later batches follow this one depth first."""
        return self._assemble(curricula, self._rows(curricula, curves=False, in_order=in_order))

    def _remembered(self, names: Names) -> Names:
        return self._remember(names)

    def _costs(self, curriculum: Curriculum) -> Mapping[Hashable, int]:
        runs = [Run(block, names) for names in self._runs(curriculum) for block in self._blocks]
        rows = self._store.runs(self._number, runs, curves=False)
        return {run: int(row.summary[-1].sum()) for run, row in rows.items()}

    def _runs(self, curriculum: Curriculum) -> list[Names]:
        """Returns the tasks that shape the agent in each stage, the final task last."""
        names = (*curriculum, self.outline.final)
        return [self._remembered(names[:length]) for length in range(1, len(names) + 1)]

    @property
    def _blocks(self) -> list[range]:
        """The trials in parts that each fit in a job."""
        size = self._learner.job_size
        return [self._trials[start : start + size] for start in range(0, len(self._trials), size)]

    def _rows(
        self, curricula: Sequence[Curriculum], *, curves: bool, in_order: bool = False
    ) -> dict[Names, list[Row]]:
        """Returns a row for each block of each run, after training those that are not stored."""
        advice = "ask for fewer at once"
        amount = len(curricula) * len(self._trials)
        limits.enforce(amount, limits.CURRICULUM_TRIALS, "curricula times trials", advice)
        final, blocks = self.outline.final, self._blocks
        needed = dict.fromkeys(
            names for curriculum in curricula for names in self._runs(curriculum)
        )
        runs = [Run(block, names) for names in needed for block in blocks]
        rows = self._store.runs(self._number, runs, curves=curves)
        wanted = [
            run
            for run in runs
            if run not in rows or (curves and run.names[-1] == final and not rows[run].curve)
        ]

        def keep(run: Run) -> bool:
            extensible = run.names[-1] != final and len(run.names) < self.outline.max_length
            return extensible and (not in_order or run.names == curricula[-1][: len(run.names)])

        tree = RunTree(wanted, self._agents)
        template = Job((), {}, frozenset(), self._goals, curves or self._store.path is not None)
        most = max(1, self._learner.job_size // len(blocks[0]))
        for outcome in train_tree(tree, self._workers, most, template, keep):
            self._store.add_runs(self._number, outcome.rows)
            self.steps += sum(int(row.summary[-1].sum()) for row in outcome.rows.values())
            rows |= {
                r: row if curves else Row(row.summary, None) for r, row in outcome.rows.items()
            }
            for run, agents in outcome.agents.items():
                if keep(run) and _size_of(agents) <= _CACHE_BYTES:
                    self._agents[run] = agents
            self._report(len(curricula) * len(outcome.rows) / len(tree.sizes))
        self._report(0 if wanted else len(curricula))
        return {names: [rows[Run(block, names)] for block in blocks] for names in needed}

    def _assemble(
        self, curricula: Sequence[Curriculum], rows: Mapping[Names, list[Row]]
    ) -> list[Score]:
        joined = {names: np.hstack([row.summary for row in parts]) for names, parts in rows.items()}
        scores = []
        for curriculum in curricula:
            *stages, last = self._runs(curriculum)
            steps = sum((joined[stage][0] for stage in stages), np.zeros(len(self._trials)))
            scores.append(
                Score(joined[last], steps, len(stages[-1]) if stages else 0, len(last) - 1)
            )
        if self._store.path:
            by_curriculum = dict(zip(curricula, scores, strict=True))
            self._store.add_scores(self._number, self._trials, by_curriculum)
        return scores

    def _report(self, curricula: float) -> None:
        if self.progress:
            self.progress(curricula)


def _size_of(agents: Any) -> int:
    leaves = jax.tree.leaves(agents)
    return 1000 + sum(len(x) if isinstance(x, bytes) else getattr(x, "nbytes", 0) for x in leaves)
