"""What an agent has learned, as its greedy path through the final task."""

import dataclasses

import numpy as np

from jaxcur.envs.maps import GridMap
from jaxcur.errors import InputError
from jaxcur.learners.sarsa.learner import Sarsa
from jaxcur.search.execution.runs import TrainedAgents, train_runs
from jaxcur.search.planning import Planner
from jaxcur.search.report.maps import GreedyPath
from jaxcur.search.stage import Curriculum, Run


def greedy_paths(planner: Planner, curriculum: Curriculum) -> tuple[GreedyPath, GreedyPath]:
    """Returns trial 0's path on entering the final task and after training there, without slips."""
    learner = planner.experiment.active_learner
    final = planner.experiment.by_name[planner.info.final]
    listing = final.listing
    if not (isinstance(learner, Sarsa) and listing and isinstance(final.domain, GridMap)):
        raise InputError("draw: this needs Sarsa(λ) on a map whose states can be listed")
    stages = tuple(map(planner.space.stage, (*curriculum, final.name)))
    left: list[TrainedAgents | None] = [None]
    for length, stage in enumerate(stages, 1):
        plan = dataclasses.replace(planner.plan(stage), keep_agents=True)
        left += train_runs(planner, [Run(range(1), stages[:length])], left[-1:], plan)[0].trained
    earlier, agents = (each and each.agents for each in left[-2:])
    entering = learner.entering(earlier, [final], 1)

    def follow(values: np.ndarray) -> GreedyPath:
        states, total = [0], 0.0
        for _ in range(final.max_steps):
            move = states[-1], values[states[-1], 0].argmax()
            states.append(listing.successor[move])
            total += float(listing.reward[move])
            if listing.terminal[move]:
                break
        return GreedyPath(listing.states.position[states], total)

    assert agents
    before, after = (follow(learner.action_values(each, final)) for each in (entering, agents))
    return before, after
