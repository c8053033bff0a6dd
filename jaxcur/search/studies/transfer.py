"""Measures which task helps which."""

import numpy as np

from jaxcur.search.execution.evaluator import Evaluator


def transfer_gains(given: Evaluator) -> np.ndarray:
    """Trains every task alone, and after each source task that carries into it, in one batch.

    Args:
      given: An evaluator of the experiment. It may be closed.

    Returns:
      [source, task]: the share of a task's regret that one source task removes. It is NaN where
      nothing is carried. Without a known optimum, the best episode stands in for it.
    """
    experiment = given.experiment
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
    with given.for_experiment(variant) as evaluator:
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
