"""Measures which task helps which."""

from collections.abc import Callable

import numpy as np

from jaxcur.execution.evaluator import Evaluator
from jaxcur.experiments.experiment import Experiment, MetricSettings


def transfer_gains(
    experiment: Experiment, evaluator_for: Callable[[Experiment], Evaluator]
) -> np.ndarray:
    """Returns [source, task]: the share of a task's regret that one source task removes.

    It is NaN where nothing is carried. Without a known optimum, the best episode stands in for it.
    """
    gains = np.full((len(experiment.sources), len(experiment.tasks)), np.nan)
    learner = experiment.active_learner
    for column, task in enumerate(experiment.tasks):
        helpers = {
            row: (name,)
            for row, name in enumerate(experiment.sources)
            if name != task.name and learner.remembered((name, task.name))[0] == name
        }
        if helpers:
            # The metrics' settings suit the real final task alone.
            changes = {"max_length": 1, "metrics": MetricSettings(), "learner": learner}
            variant = experiment.replace(final=task.name, **changes)
            with evaluator_for(variant) as evaluator:
                results = evaluator.evaluate([(), *helpers.values()])
            returns = np.array([result.returns for result in results], float)
            best = returns.max() if task.optimal_return is None else task.optimal_return
            alone, *helped = best - returns.mean(axis=(1, 2))
            gains[list(helpers), column] = (alone - np.array(helped)) / (alone or 1)
    return gains
