"""Measures which task helps which."""

import numpy as np

from jaxcur.experiments.settings import MetricSettings
from jaxcur.search.execution.evaluator import Evaluator


def transfer_gains(given: Evaluator) -> np.ndarray:
    """Returns [source, task]: the share of a task's regret that one source task removes.

    It is NaN where nothing is carried. Without a known optimum, the best episode stands in for it.
    """
    experiment = given.experiment
    gains = np.full((len(experiment.sources), len(experiment.tasks)), np.nan)
    learner = experiment.active_learner
    # The metrics' targets suit the real final task alone.
    pace = {"evaluate_every", "evaluate_steps", "evaluation_episodes"}
    metrics = MetricSettings(**experiment.metrics.model_dump(include=pace, exclude_unset=True))
    for column, task in enumerate(experiment.tasks):
        helpers = {
            row: (name,)
            for row, name in enumerate(experiment.sources)
            if name != task.name and learner.remembered((name, task.name))[0] == name
        }
        if helpers:
            changes = {"max_length": 1, "metrics": metrics, "learner": learner, "total_steps": None}
            variant = experiment.replace(final=task.name, test=(), **changes)
            with given.for_experiment(variant) as evaluator:
                results = evaluator.evaluate([(), *helpers.values()])
            returns = np.array([result.returns for result in results], float)
            best = returns.max() if task.optimal_return is None else task.optimal_return
            alone, *helped = best - returns.mean(axis=(1, 2))
            gains[list(helpers), column] = (alone - np.array(helped)) / (alone or 1)
    return gains
