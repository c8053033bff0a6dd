"""What a reader must know before trusting an experiment's numbers."""

import math

from jaxcur.envs import return_bounds
from jaxcur.experiments.settings import return_scale
from jaxcur.search.planning import Planner
from jaxcur.search.results.finding import Caveats


def _goal_out_of_reach(planner: Planner) -> bool:
    experiment = planner.experiment
    finals = (experiment.by_name[name] for name in experiment.finals)
    return any(map(return_bounds.goal_out_of_reach, finals))


def caveats(planner: Planner) -> Caveats:
    """Returns what a reader must know before trusting an experiment's numbers."""
    notes = []
    if _goal_out_of_reach(planner):
        notes.append(
            "No agent can reach the goal within max_steps, so these values say nothing of that."
        )
    scales = (
        return_scale(planner.experiment.by_name[name], planner.experiment.metrics)
        for name in planner.experiment.finals
    )
    if "regret" not in planner.info.missing and math.isnan(sum(map(sum, scales))):
        notes.append(
            "The range of returns is unknown, so regret here is the mean evaluation return, less "
            "regret_target if that is set."
        )
    return Caveats(notes, _goal_out_of_reach(planner))
