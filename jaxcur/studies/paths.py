"""What an agent has learned, as its greedy path through the final task."""

import numpy as np

from jaxcur.curricula.stage import Curriculum
from jaxcur.errors import InputError
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.sarsa.learner import Sarsa
from jaxcur.learners.seeds import trial_seeds
from jaxcur.report.maps import GreedyPath


def greedy_paths(experiment: Experiment, curriculum: Curriculum) -> tuple[GreedyPath, GreedyPath]:
    """Returns trial 0's path on entering the final task and after training there, without slips."""
    learner, final = experiment.active_learner, experiment.by_name[experiment.final]
    listing = final.listing
    if not (isinstance(learner, Sarsa) and listing and hasattr(final.domain, "grid")):
        raise InputError("draw: this needs Sarsa(λ) on a map whose states can be listed")
    agents = None
    for name in (*curriculum, final.name):
        task = experiment.task_of(name)
        seeds = trial_seeds(experiment.seed, task.name, [0])
        entering = learner.carry(agents, task) if agents else learner.start(task, seeds)
        ((agents, _),) = learner.train([entering], task, seeds, None)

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
