"""The batch evaluator: trains what a list of curricula needs, and nothing twice."""

import contextlib
import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from jaxcur import limits
from jaxcur.curricula.run import Names, Run
from jaxcur.curricula.stage import Curriculum
from jaxcur.errors import InputError
from jaxcur.execution import jax_settings, memory
from jaxcur.execution.ledger import Ledger
from jaxcur.execution.trainer import Trainer
from jaxcur.execution.workers import start_workers
from jaxcur.experiments.files import Source, as_experiment
from jaxcur.results.curves import join_curves
from jaxcur.results.result import Result, Score, expand
from jaxcur.results.scorer import Scorer
from jaxcur.results.store.blocks import Block, cover
from jaxcur.search.problem import Costs
from jaxcur.validation import Count, Natural, checked

if TYPE_CHECKING:
    from distributed import Client

OnProgress = Callable[[float], object]
_Blocks = Mapping[Names, Sequence[Block]]  # Each run's results, in the order of the trials.


class Evaluator(Scorer):
    """Evaluates curricula by training on them. It is a context manager that closes itself.

    Args:
      experiment: An `Experiment`, a file's path or a bundled experiment's name.
      store: A SQLite file that keeps results between runs. It is created if need be.
      workers: How many cores to use. By default all, or every local accelerator.
      client: A `distributed.Client`, to train on its cluster instead.
      progress: Called with each further number of curricula done, whole or not.
      agent_megabytes: The most that the store spends on the agents of expensive stages.

    Attributes:
      steps: The learning steps that this evaluator has simulated.
    """

    @checked
    def __init__(
        self,
        experiment: Source,
        *,
        store: str | os.PathLike[str] | None = None,
        workers: Count | None = None,
        client: "Client | None" = None,
        progress: OnProgress | None = None,
        agent_megabytes: Natural = limits.STORED_AGENT_MEGABYTES,
    ) -> None:
        self.experiment = experiment = as_experiment(experiment)
        self.outline, self.progress, self.steps = experiment.outline, progress, 0
        self._remembered = functools.lru_cache(2**14)(experiment.active_learner.remembered)
        settings = jax_settings.current()
        started = start_workers(experiment, settings, workers, client)
        ledger = Ledger(experiment, settings, store, agent_bytes=agent_megabytes * 10**6)
        self._trainer = Trainer(experiment, started, ledger)
        self._trials, self._owns_trainer = range(experiment.trials), True

    def close(self) -> None:
        """Frees the store and the cached agents. A client stays open."""
        if self._owns_trainer:
            self._trainer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def on_trials(self, trials: range) -> "Evaluator":
        """Returns an evaluator for other trials. It borrows this one's store and workers."""
        if not (isinstance(trials, range) and trials):
            raise InputError(f"trials: should be a range that is not empty, not {trials!r:.60}")
        self.experiment.check_trials(len(trials))
        other = copy.copy(self)
        other._trials, other._owns_trainer, other.steps = trials, False, 0  # noqa: SLF001
        other.outline = dataclasses.replace(self.outline, trials=len(trials))
        return other

    def evaluate(self, curricula: Iterable[Sequence[str]]) -> list[Result]:
        allowed = self._checked(curricula)
        points = (
            len(allowed) * len(self._trials) * self.experiment.plan(self.outline.final).episodes
        )
        memory.how_many_fit(16 * points, "keeping these curves", "ask for fewer curricula at once")
        blocks = self._blocks(allowed, curves=True)
        results = []
        for curriculum, score in zip(allowed, self._assemble(allowed, blocks), strict=True):
            parts = (block.unpacked() for block in blocks[self._runs(curriculum)[-1]])
            curve = join_curves(list(filter(None, parts)))
            results.append(Result(curriculum, expand(*score[:2]), *curve[:3]))
        return results

    def scores(self, curricula: Sequence[Curriculum], *, in_order: bool = False) -> list[Score]:
        """`in_order` promises that later batches follow this one depth first."""
        return self._assemble(curricula, self._blocks(curricula, curves=False, in_order=in_order))

    def remembered(self, names: Names) -> Names:
        return self._remembered(names)

    def costs(self, curriculum: Curriculum) -> Costs:
        stored = self._trainer.ledger.blocks(self._runs(curriculum), self._trials, curves=False)
        parts = {names: cover(blocks, self._trials)[0] for names, blocks in stored.items()}
        return {names: sum(block.steps for block in blocks) for names, blocks in parts.items()}

    def _runs(self, curriculum: Curriculum) -> list[Names]:
        """Returns the stages that shape the agent in each stage, the final task last."""
        names = (*curriculum, self.outline.final)
        return [self.remembered(names[:length]) for length in range(1, len(names) + 1)]

    def _blocks(
        self, curricula: Sequence[Curriculum], *, curves: bool, in_order: bool = False
    ) -> _Blocks:
        """Returns the results of all runs in the curricula, after training those not stored."""
        self._check_batch(curricula)
        needed = dict.fromkeys(names for each in curricula for names in self._runs(each))
        found = self._trainer.ledger.blocks(needed, self._trials, curves=curves)
        gaps = [(names, gap) for names in needed for gap in cover(found[names], self._trials)[1]]
        if missing := [run for gap in gaps for run in self._trainer.split(*gap)]:
            for run, block in self._train(missing, curricula, curves=curves, in_order=in_order):
                if run.names in found:
                    found[run.names].append(block if curves else block._replace(curve=None))
        self._report(0 if missing else len(curricula))
        return {names: cover(blocks, self._trials)[0] for names, blocks in found.items()}

    def _check_batch(self, curricula: Sequence[Curriculum]) -> None:
        if self._trainer.closed:
            raise InputError("this evaluator is closed; make a new one")
        amount, advice = len(curricula) * len(self._trials), "ask for fewer at once"
        limits.enforce(amount, limits.CURRICULUM_TRIALS, "curricula times trials", advice)

    def _train(
        self, runs: Sequence[Run], curricula: Sequence[Curriculum], *, curves: bool, in_order: bool
    ) -> Iterator[tuple[Run, Block]]:
        def worth_caching(run: Run) -> bool:
            """Whether a later batch may extend the run's agents."""
            if run.stage == self.outline.final or len(run.names) >= self.outline.max_length:
                return False
            return not in_order or run.names == curricula[-1][: len(run.names)]

        for blocks, share in self._trainer.train(runs, curves=curves, worth_caching=worth_caching):
            self.steps += sum(block.steps for block in blocks.values())
            yield from blocks.items()
            self._report(share * len(curricula))

    def _assemble(self, curricula: Sequence[Curriculum], blocks: _Blocks) -> list[Score]:
        joined = {names: np.hstack([b.summary for b in parts]) for names, parts in blocks.items()}
        scores = []
        for curriculum in curricula:
            *sources, last = self._runs(curriculum)
            steps = sum((joined[source][0] for source in sources), np.zeros(len(self._trials)))
            remembered = len(sources[-1]) if sources else 0
            scores.append(Score(joined[last], steps, remembered, len(last) - 1))
        self._trainer.ledger.record(self._trials, dict(zip(curricula, scores, strict=True)))
        return scores

    def _report(self, curricula: float) -> None:
        if self.progress:
            self.progress(curricula)


def evaluator_for(given: Evaluator | Source) -> contextlib.AbstractContextManager[Evaluator]:
    """Leaves a caller's own evaluator open, and closes one that it makes."""
    return contextlib.nullcontext(given) if isinstance(given, Evaluator) else Evaluator(given)
