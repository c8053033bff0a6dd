"""Shows what transfer does: which task helps which, and an agent's greedy path."""

import dataclasses

import numpy as np

from jaxcur.envs.maps import GridMap
from jaxcur.errors import InputError
from jaxcur.learners.sarsa.learner import Sarsa
from jaxcur.search.execution.evaluator import Evaluator
from jaxcur.search.execution.jobs import TrainedAgents, train_runs
from jaxcur.search.planning import Planner
from jaxcur.search.report.task_drawings import GreedyPath
from jaxcur.search.space import Curriculum, Run


def transfer_gains(original: Evaluator) -> np.ndarray:
    """Trains every task alone, and after each source task that carries into it, in one batch.

    Args:
      original: An evaluator of the experiment. It may be closed.

    Returns:
      [source, task]: the share of a task's regret that one source task removes. It is NaN where
      nothing is carried. Without a known optimum, the best episode stands in for it.
    """
    experiment = original.experiment
    gains = np.full((len(experiment.sources), len(experiment.tasks)), np.nan)
    learner = experiment.active_learner
    helpers = {
        task.name: [
            name
            for name in experiment.sources
            if name != task.name and learner.remembered((name, task.name))[0] == name
        ]
        for task in experiment.tasks
    }
    pairs = [(source, task) for task, sources in helpers.items() for source in sources]
    if not pairs:
        return gains
    sequences = [*((task,) for task, sources in helpers.items() if sources), *pairs]
    # Test tasks become source tasks, and each task trains for its own length.
    variant = experiment.replace(test=(), total_steps=None, max_length=1, learner=learner)
    with original.for_experiment(variant) as evaluator:
        stages = dict(zip(sequences, evaluator.last_stages(sequences), strict=True))
    for column, task in enumerate(experiment.tasks):
        if sources := helpers[task.name]:
            trained = [(task.name,), *((source, task.name) for source in sources)]
            returns = np.array([stages[sequence].returns for sequence in trained], float)
            best = returns.max() if task.optimal_return is None else task.optimal_return
            alone, *helped = best - returns.mean(axis=(1, 2))
            rows = list(map(experiment.sources.index, sources))
            gains[rows, column] = (alone - np.array(helped)) / (alone or 1)
    return gains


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
    earlier, agents = (trained and trained.agents for trained in left[-2:])
    if earlier:
        entering = learner.carry(earlier, final)
    else:  # An untrained agent's weights are zero, whatever its seed.
        entering = learner.start(final, seeds=np.zeros((1, 2), np.uint32))

    def follow(values: np.ndarray) -> GreedyPath:
        states = [0]
        total = 0.0
        for _ in range(final.max_steps):
            move = states[-1], values[states[-1], 0].argmax()
            states.append(listing.successor[move])
            total += float(listing.reward[move])
            if listing.terminal[move]:
                break
        return GreedyPath(listing.states.position[states], total)

    assert agents
    before, after = (
        follow(learner.action_values(learned, final)) for learned in (entering, agents)
    )
    return before, after
