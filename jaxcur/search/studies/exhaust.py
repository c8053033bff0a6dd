"""Evaluates every curriculum."""

import contextlib
import functools
import itertools
from collections.abc import Iterator

from jaxcur import limits
from jaxcur.errors import warn
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.loading import Source, experiment_of
from jaxcur.search.execution.evaluator import Evaluator
from jaxcur.search.execution.scheduler import device_for
from jaxcur.search.experiment_info import ExperimentInfo
from jaxcur.search.planning import Planner
from jaxcur.search.results.result import Score
from jaxcur.search.results.table import Table
from jaxcur.search.stage import Curriculum
from jaxcur.search.studies.estimate import announce, trial_steps
from jaxcur.xla.device import DeviceChoice

_WINDOW, _WINDOW_ON_A_CARD = 2**12, 2**15  # Curricula in memory at once.


def exhaust(experiment: Evaluator | Source, *, progress: bool = False) -> Table:
    """Evaluates every curriculum up to the experiment's maximum length.

    Args:
      experiment: An experiment, its name or path, or an `Evaluator`, which is left open.
      progress: Whether to show a bar.

    Returns:
      A `Table` of all results, on which any search runs without training.

    Raises:
      InputError: If there are too many curricula.
      TrainingError: If the learner raises an error. A store keeps what had finished.
    """
    with _evaluator_for(experiment) as opened, opened.showing_bar(progress) as evaluator:
        count, loaded = check_size(evaluator.info), evaluator.experiment
        announce(evaluator, steps=count * loaded.trials * trial_steps(loaded, 1))
        evaluator.expect(count)
        table = Table.collect(evaluator.info, _all_scores(evaluator))
    if all(table.all_tie(metric) for metric in ("jumpstart", "regret_raw") if _has(table, metric)):
        warn(f"{table.info.name}: all {len(table):,} curricula tie in the final task's returns")
    return table


def _evaluator_for(source: Evaluator | Source) -> contextlib.AbstractContextManager[Evaluator]:
    if isinstance(source, Evaluator):
        return contextlib.nullcontext(source)
    experiment = experiment_of(source)
    return Evaluator(experiment, device=device_to_exhaust(experiment, "auto"))


def device_to_exhaust(experiment: Experiment, asked: str | DeviceChoice) -> DeviceChoice:
    """Chooses the device for all curricula. Curricula that give the same agent count as one."""
    planner = Planner(experiment)
    check_size(planner.info)
    return device_for(planner, asked, sum(which_are_intact(experiment)))


@functools.lru_cache(maxsize=8)
def which_are_intact(experiment: Experiment) -> list[bool]:
    """Returns for each curriculum whether its agent remembers all of it."""
    planner = Planner(experiment)
    return [planner.remembered(each) == each for each in planner.space.curricula()]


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
    is_intact = which_are_intact(evaluator.experiment)
    size = _WINDOW if evaluator.device == "cpu" else _WINDOW_ON_A_CARD
    # Progress follows the training, so that the estimate of the time left holds.
    weight = check_size(info) / sum(is_intact)
    scaled = evaluator.with_progress(report and (lambda count: report(count * weight)))
    for intact, scorer in [(True, scaled), (False, evaluator.quiet())]:
        curricula = itertools.compress(info.space.curricula(), map(intact.__eq__, is_intact))
        while window := list(itertools.islice(curricula, size)):
            yield from zip(window, scorer.scores(window, in_order=True), strict=True)
