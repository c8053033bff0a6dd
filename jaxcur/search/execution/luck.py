"""Warns where an evaluation has so few episodes that luck passes the threshold."""

from collections.abc import Sequence

import numpy as np

from jaxcur.envs.protocol import Domain
from jaxcur.errors import warn
from jaxcur.search.planning import EPISODES_WITH_CHANCE, Planner
from jaxcur.search.results.result import Result
from jaxcur.tasks.target import reaches

_FEWEST_PHASES = 20


def warn_of_lucky_phases(planner: Planner, results: Sequence[Result]) -> None:
    """An agent that has really reached the threshold passes most of its later evaluations too."""
    for index, name in enumerate(planner.experiment.finals):
        plan, threshold = planner.plan(name), planner.experiment.goals_by_final[name].threshold
        evaluation = plan.final_evaluation or plan.evaluation
        if not evaluation or evaluation.episodes >= EPISODES_WITH_CHANCE:
            continue
        task = plan.tasks[0]
        if not (isinstance(task.domain, Domain) and task.may_have_chance):
            continue
        curves = (result.stages[len(result.curriculum) + index].evaluations for result in results)
        for passed in (reaches(curve, threshold) for curve in curves if curve is not None):
            later = passed[:, 1:][np.maximum.accumulate(passed, axis=1)[:, :-1]]
            if later.size >= _FEWEST_PHASES and later.mean() < 0.5:
                return warn(
                    f"task {name!r}: after first reaching the threshold of {threshold:g}, trials "
                    "pass fewer than half of their evaluations, so luck may decide who reaches "
                    "it, and max_return; raise evaluation_episodes under [metrics] from "
                    f"{evaluation.episodes}"
                )
