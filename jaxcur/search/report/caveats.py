"""What a reader must know before trusting an experiment's numbers."""

import math

from jaxcur.experiments.goals import return_scale
from jaxcur.search.planning import Planner


def goal_out_of_reach(planner: Planner) -> bool:
    return any(
        planner.experiment.by_name[name].goal_out_of_reach for name in planner.experiment.finals
    )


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
