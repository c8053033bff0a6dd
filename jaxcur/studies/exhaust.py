"""Evaluates every curriculum."""

import itertools
from collections.abc import Iterator

from jaxcur import limits
from jaxcur.curricula.stage import Curriculum
from jaxcur.errors import warn
from jaxcur.execution.evaluator import Evaluator, evaluator_for
from jaxcur.execution.progress import expect, shown
from jaxcur.experiments.files import Source
from jaxcur.results.experiment_info import ExperimentInfo
from jaxcur.results.result import Score
from jaxcur.results.table import Table
from jaxcur.studies.estimate import announce, trial_steps

_WINDOW = 4096  # Curricula in memory at once.


def exhaust(experiment: Evaluator | Source, *, progress: bool = False) -> Table:
    """Returns the results of all curricula up to the experiment's maximum length."""
    with evaluator_for(experiment) as evaluator, shown(evaluator, progress):
        count, loaded = check_size(evaluator.outline), evaluator.experiment
        announce(evaluator, steps=count * loaded.trials * trial_steps(loaded, 1))
        expect(evaluator.progress, count)
        table = Table.collect(evaluator.outline, _all_scores(evaluator))
    if all(table.all_tie(metric) for metric in ("jumpstart", "regret_raw") if _has(table, metric)):
        warn(f"{table.outline.name}: all {len(table):,} curricula tie in the final task's returns")
    return table


def _has(table: Table, metric: str) -> bool:
    return metric not in table.outline.missing


def check_size(outline: ExperimentInfo) -> int:
    """Returns the number of curricula, if they are few enough to exhaust."""
    count = outline.space.size
    advice = "lower max_length, or search with the surrogate algorithm"
    limits.enforce(count, limits.EXHAUSTIVE_CURRICULA, "curricula", advice)
    what, advice = "curricula times trials", "lower max_length or trials"
    limits.enforce(count * outline.trials, limits.CURRICULUM_TRIALS, what, advice)
    return count


def _all_scores(evaluator: Evaluator) -> Iterator[tuple[Curriculum, Score]]:
    """The curricula in which nothing is erased go first. The rest reuse their runs."""
    outline, report = evaluator.outline, evaluator.progress

    is_intact = [evaluator.remembered(c) == c for c in outline.space.curricula()]
    # Progress follows the training, so that the estimate of the time left holds.
    weight = check_size(outline) / sum(is_intact)
    try:
        for intact in (True, False):
            evaluator.progress = (lambda n: report(n * weight)) if report and intact else None
            curricula = itertools.compress(outline.space.curricula(), map(intact.__eq__, is_intact))
            while window := list(itertools.islice(curricula, _WINDOW)):
                yield from zip(window, evaluator.scores(window, in_order=True), strict=True)
    finally:
        evaluator.progress = report
