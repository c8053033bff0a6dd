"""A MiniGrid id alone as an experiment."""

import dataclasses
from typing import Any

from jaxcur.envs.minigrid.domain import MiniGrid
from jaxcur.envs.minigrid.families import easier_variants, needs_colours
from jaxcur.envs.task import Task
from jaxcur.experiments.experiment import Experiment, check_changes
from jaxcur.experiments.goals import share_of_the_best

TOTAL_STEPS = 10_000_000


def level_experiment(env: str, **changes: Any) -> Experiment:
    domain, total = MiniGrid.create(env), changes.get("total_steps") or TOTAL_STEPS
    name = domain.env.removeprefix("MiniGrid-")
    task = Task(name, domain, steps=total, easier=easier_variants(domain) or None)
    agent = {"kind": "ppo", **({"colours": True} if needs_colours(domain) else {})}
    settings = {"name": name, "total_steps": total, "agent": agent, "metrics": _metrics(task)}
    check_changes(changes, {})
    return Experiment(**{"tasks": [task], "final": name, **settings, **changes})


def _metrics(task: Task) -> dict[str, float]:
    """Where even the shortest paths lose much of the reward, the threshold is a share of theirs."""
    best, usual = task.best_possible or 1, MiniGrid.solved_at
    return {} if best >= 0.9 else {"threshold": share_of_the_best(usual, best)}


def with_built_in_family(experiment: Experiment) -> Experiment:
    """A MiniGrid task that is alone gets the variants of its class."""
    final = experiment.by_name[experiment.finals[0]]
    if experiment.sources or not isinstance(final.domain, MiniGrid) or final.easier is not None:
        return experiment
    taught = dataclasses.replace(final, easier=easier_variants(final.domain))
    return experiment.replace(
        tasks=[taught if task is final else task for task in experiment.tasks]
    )
