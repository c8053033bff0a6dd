"""What a reader must know before trusting an experiment's numbers."""

import math

from jaxcur.envs import return_bounds
from jaxcur.experiments.settings import return_scale
from jaxcur.search.planning import Planner


def goal_out_of_reach(planner: Planner) -> bool:
    experiment = planner.experiment
    finals = (experiment.by_name[name] for name in experiment.finals)
    return any(map(return_bounds.goal_out_of_reach, finals))


def caveats(planner: Planner) -> list[str]:
    said = []
    if goal_out_of_reach(planner):
        said.append(
            "No agent can reach the goal within max_steps, so these values say nothing of that."
        )
    scales = (
        return_scale(planner.experiment.by_name[name], planner.experiment.metrics)
        for name in planner.experiment.finals
    )
    if "regret" not in planner.info.missing and math.isnan(sum(map(sum, scales))):
        said.append(
            "The range of returns is unknown, so regret here is the mean evaluation return, less "
            "regret_target if that is set."
        )
    return said
