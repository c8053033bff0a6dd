"""What a reader must know before trusting an experiment's numbers."""

import math

from jaxcur.experiments.goals import return_scale
from jaxcur.search.experiment import SearchExperiment


def goal_out_of_reach(experiment: SearchExperiment) -> bool:
    return any(experiment.by_name[name].goal_out_of_reach for name in experiment.finals)


def caveats(experiment: SearchExperiment) -> list[str]:
    said = []
    if goal_out_of_reach(experiment):
        said.append(
            "No agent can reach the goal within max_steps, so these values say nothing of that."
        )
    scales = (
        return_scale(experiment.by_name[name], experiment.metrics) for name in experiment.finals
    )
    if "regret" not in experiment.info.missing and math.isnan(sum(map(sum, scales))):
        said.append(
            "The range of returns is unknown, so regret here is the mean evaluation return, less "
            "regret_target if that is set."
        )
    return said
