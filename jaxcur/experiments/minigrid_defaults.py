"""What a MiniGrid level gets by default: its easier variants, colours and a threshold."""

import dataclasses
from typing import Any

from jaxcur.envs.minigrid.domain import MiniGrid, easier_variants, needs_colours
from jaxcur.envs.return_bounds import best_possible
from jaxcur.envs.task import Task
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.settings import MetricSettings


def with_level_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Takes the fields of an id's experiment, and fills in what follows from its level."""
    (task,), agent, metrics = settings["tasks"], settings["agent"], settings["metrics"]
    if task.easier is None and not task.vary:
        task = dataclasses.replace(task, easier=easier_variants(task.domain) or None)
    if needs_colours(task.domain) and agent.get("kind") in ("ppo", "sb3"):
        agent = {"colours": True} | agent
    if isinstance(metrics, MetricSettings):
        metrics = metrics.model_dump(exclude_unset=True)
    metrics = _metrics(task) | metrics
    return settings | {"tasks": [task], "agent": agent, "metrics": metrics}


def _metrics(task: Task) -> dict[str, float]:
    """Where even the shortest paths lose much of the reward, the threshold is a share of theirs."""
    best = best_possible(task) or 1
    return {} if best >= 0.9 else {"threshold": task.domain.threshold_for(best)}


def with_built_in_family(experiment: Experiment) -> Experiment:
    """A MiniGrid task that is alone gets the variants of its class."""
    final = experiment.by_name[experiment.finals[0]]
    has_own = experiment.sources or final.vary or final.easier is not None
    if has_own or not isinstance(final.domain, MiniGrid):
        return experiment
    taught = dataclasses.replace(final, easier=easier_variants(final.domain))
    return experiment.replace(
        tasks=[taught if task is final else task for task in experiment.tasks]
    )
