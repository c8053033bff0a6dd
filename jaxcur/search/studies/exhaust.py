"""Evaluates every curriculum."""

import itertools
from collections.abc import Iterator

from jaxcur import limits
from jaxcur.errors import warn
from jaxcur.experiments.loading import Source
from jaxcur.search.execution.bars import expect, shown
from jaxcur.search.execution.evaluator import Evaluator, evaluator_for
from jaxcur.search.results.experiment_info import ExperimentInfo
from jaxcur.search.results.result import Score
from jaxcur.search.results.table import Table
from jaxcur.search.stage import Curriculum
from jaxcur.search.studies.estimate import announce, trial_steps

_WINDOW = 4096  # Curricula in memory at once.


def exhaust(experiment: Evaluator | Source, *, progress: bool = False) -> Table:
    """Returns the results of all curricula up to the experiment's maximum length."""
    with evaluator_for(experiment) as evaluator, shown(evaluator, progress):
        count, loaded = check_size(evaluator.info), evaluator.experiment
        announce(evaluator, steps=count * loaded.trials * trial_steps(loaded, 1))
        expect(evaluator.progress, count)
        table = Table.collect(evaluator.info, _all_scores(evaluator))
    if all(table.all_tie(metric) for metric in ("jumpstart", "regret_raw") if _has(table, metric)):
        warn(f"{table.info.name}: all {len(table):,} curricula tie in the final task's returns")
    return table


def _has(table: Table, metric: str) -> bool:
    return metric not in table.info.missing


def check_size(info: ExperimentInfo) -> int:
    """Returns the number of curricula, if they are few enough to exhaust."""
    count = info.space.size
    advice = "lower max_length, or search with the surrogate algorithm"
    limits.enforce(count, limits.EXHAUSTIVE_CURRICULA, "curricula", advice)
    what, advice = "curricula times trials", "lower max_length or trials"
    limits.enforce(count * info.trials, limits.CURRICULUM_TRIALS, what, advice)
    return count


def _all_scores(evaluator: Evaluator) -> Iterator[tuple[Curriculum, Score]]:
    """The curricula in which nothing is erased go first. The rest reuse their runs."""
    info, report = evaluator.info, evaluator.progress

    is_intact = [evaluator.remembered(c) == c for c in info.space.curricula()]
    # Progress follows the training, so that the estimate of the time left holds.
    weight = check_size(info) / sum(is_intact)
    try:
        for intact in (True, False):
            evaluator.progress = (lambda n: report(n * weight)) if report and intact else None
            curricula = itertools.compress(info.space.curricula(), map(intact.__eq__, is_intact))
            while window := list(itertools.islice(curricula, _WINDOW)):
                yield from zip(window, evaluator.scores(window, in_order=True), strict=True)
    finally:
        evaluator.progress = report
