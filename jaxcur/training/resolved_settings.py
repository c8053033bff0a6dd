"""Every setting of a run by one flat name, with its default filled in."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.identity import digest_by_name
from jaxcur.learners.interface import (
    HasSettings,
)
from jaxcur.training.settings import LoopSettings
from jaxcur.validation import Schema

_BOUND_WEIGHT = 0.1


def resolved_settings(
    experiment: Experiment, loop: LoopSettings
) -> tuple[dict[str, Any], list[str]]:
    """Returns every setting as JSON, by a name such as "agent.gamma", and those that were given."""
    metrics, threshold = experiment.metrics, experiment.goals.threshold
    learner = experiment.base_learner
    agent: Schema | None
    if isinstance(learner, HasSettings):
        agent, agent_table = learner.settings, learner.resolved_settings()
    elif experiment.learner:  # The experiment's table has no effect.
        agent, agent_table = None, {"kind": "own"}
    else:
        agent, agent_table = experiment.agent, experiment.agent.model_dump(by_alias=True)
    tables = {
        "agent": agent_table,
        "metrics": {
            **metrics.model_dump(include={"evaluate_steps", "success"}),
            "evaluation_episodes": metrics.model_dump(exclude_unset=True).get(
                "evaluation_episodes"
            ),
            "threshold": None if math.isnan(threshold) else threshold,
        },
        "loop": dataclasses.asdict(loop),
    }
    given = {"agent": agent, "metrics": metrics}
    chosen = [
        f"{table}.{key}"
        for table, each in given.items()
        for key, value in (
            each.model_dump(by_alias=True, exclude_unset=True) if each else {}
        ).items()
        if key in tables[table] and value is not None
    ]
    flat = {f"{table}.{key}": value for table, own in tables.items() for key, value in own.items()}
    flat |= {"seed": experiment.seed, "transfer": experiment.transfer}
    return json.loads(json.dumps(flat, default=digest_by_name)), ["seed", "transfer", *chosen]


def defaults_for_easier_tasks(experiment: Experiment) -> dict[str, Any]:
    """Returns other defaults for some of `resolved_settings`, or none.

    An easy task often pays for full force. PPO then pushes its mean actions far past their bounds,
    and is stuck there when the tasks get harder.
    """
    family, name = experiment.family, "agent.bound_weight"
    has_easier = (family.family.is_ordered & (family.family.top > 0)).any()
    if not (has_easier and family.final.spec.action_bounds):
        return {}
    settings, chosen = resolved_settings(experiment, LoopSettings())
    return {name: _BOUND_WEIGHT} if name in settings and name not in chosen else {}


def with_settings(
    experiment: Experiment, loop: LoopSettings, changes: Mapping[str, Any]
) -> tuple[Experiment, LoopSettings]:
    """Takes other values for some of `resolved_settings`."""
    agent, metrics, own = (
        {name.partition(".")[2]: v for name, v in changes.items() if name.startswith(table)}
        for table in ("agent.", "metrics.", "loop.")
    )
    if agent and experiment.learner:
        assert isinstance(experiment.base_learner, HasSettings)  # No other has any to change.
        experiment = experiment.replace(learner=experiment.base_learner.with_settings(agent))
    elif agent:
        experiment = experiment.updated(agent=agent)
    experiment = experiment.updated(metrics=metrics) if metrics else experiment
    return experiment, dataclasses.replace(loop, **own)
