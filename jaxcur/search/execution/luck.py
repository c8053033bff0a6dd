"""Warns where an evaluation has so few episodes that luck passes the threshold."""

from collections.abc import Sequence

import numpy as np

from jaxcur.envs.protocol import Domain
from jaxcur.envs.task import Task
from jaxcur.errors import warn
from jaxcur.search.experiment import SearchExperiment
from jaxcur.search.results.result import Result
from jaxcur.tasks.target import reaches

_ENOUGH_EPISODES, _FEWEST_PHASES = 30, 20
_ADVICE = "raise evaluation_episodes under [metrics]"


def _is_random(task: Task) -> bool:
    return isinstance(task.domain, Domain) and not task.transitions


def warn_of_single_episodes(experiment: SearchExperiment) -> None:
    """Before a search whose metric one lucky evaluation can decide."""
    for name in experiment.finals:
        evaluation = experiment.plan(name).evaluation
        is_default = "evaluation_episodes" not in experiment.metrics.model_fields_set
        if (
            is_default
            and evaluation
            and evaluation.episodes == 1
            and _is_random(experiment.by_name[name])
        ):
            warn(f"task {name!r} is random, and each evaluation is one episode; {_ADVICE}")


def warn_of_lucky_phases(experiment: SearchExperiment, results: Sequence[Result]) -> None:
    """An agent that has really reached the threshold passes most of its later evaluations too."""
    for index, name in enumerate(experiment.finals):
        plan, threshold = experiment.plan(name), experiment.goals_by_final[name].threshold
        evaluation = plan.final_evaluation or plan.evaluation
        if not evaluation or evaluation.episodes >= _ENOUGH_EPISODES:
            continue
        curves = (result.stages[len(result.curriculum) + index].evaluations for result in results)
        for passed in (reaches(curve, threshold) for curve in curves if curve is not None):
            later = passed[:, 1:][np.maximum.accumulate(passed, axis=1)[:, :-1]]
            if later.size >= _FEWEST_PHASES and later.mean() < 0.5 and _is_random(plan.tasks[0]):
                return warn(
                    f"task {name!r}: after first reaching the threshold of {threshold:g}, trials "
                    "pass fewer than half of their evaluations, so luck may decide who reaches "
                    f"it, and max_return; {_ADVICE} from {evaluation.episodes}"
                )
