"""Every setting of a run by one flat name, and the defaults that depend on the run.

A name such as "agent.gamma" is what a training folder records. Other defaults apply to a robot on a
GPU, to continuous actions with easier tasks, and to a run that starts from a saved policy.
"""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxcur.errors import InputError, located
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.identity import digest_by_name
from jaxcur.learners.interface import HasNetwork, HasSettings
from jaxcur.storage.archive import Archive
from jaxcur.storage.policy import read_policy
from jaxcur.training.folder import POLICY
from jaxcur.training.settings import LoopSettings
from jaxcur.validation import Schema
from jaxcur.xla.device import is_accelerator

# An easy task often pays for full force. PPO then pushes its mean actions far past their bounds,
# and is stuck there when the tasks get harder.
_WITH_EASIER_TASKS = {"agent.bound_weight": 0.1}

# With these settings, one run of a simulated robot fills a GPU.
ROLLOUT = {"agent.envs": 2048, "agent.horizon": 16, "agent.minibatches": 32, "agent.epochs": 4}
# So many samples can train a larger network.
NETWORK = {
    "agent.hidden": [128, 128],
    "agent.activation": "relu",
    "agent.learning_rate": 5e-4,
    "agent.entropy": 0.003,
}
# On a card, an evaluation takes as long as 60 such rollouts, however many its episodes are.
_EVALUATION = {"loop.updates_between_evaluations": 64, "loop.costly_episodes": 128}
_FEWEST_UPDATES = 100


class ResolvedSettings(NamedTuple):
    """The settings of a run.

    Attributes:
      values: Every setting as JSON, by a name such as "agent.gamma".
      chosen: The names of the settings that the user gave.
    """

    values: dict[str, Any]
    chosen: list[str]


def resolved_settings(experiment: Experiment, loop: LoopSettings) -> ResolvedSettings:
    """Returns every setting of a run, with the defaults filled in."""
    metrics = experiment.metrics
    threshold = experiment.goals.threshold
    learner = experiment.base_learner
    agent: Schema | None
    if isinstance(learner, HasSettings):
        agent = learner.settings
        agent_table = learner.resolved_settings()
    elif experiment.learner:  # The experiment's table has no effect.
        agent = None
        agent_table = {"kind": "own"}
    else:
        agent = experiment.agent
        agent_table = agent.model_dump(by_alias=True)
    metrics_table = {
        **metrics.model_dump(include={"evaluate_steps", "success"}),
        "evaluation_episodes": metrics.model_dump(exclude_unset=True).get("evaluation_episodes"),
        "threshold": None if math.isnan(threshold) else threshold,
    }
    values = {
        **_flat("agent", agent_table),
        **_flat("metrics", metrics_table),
        **_flat("loop", dataclasses.asdict(loop)),
        "seed": experiment.seed,
        "transfer": experiment.transfer,
    }
    set_by_user = _set_by_user("agent", agent) + _set_by_user("metrics", metrics)
    chosen = ["seed", "transfer", *(name for name in set_by_user if name in values)]
    return ResolvedSettings(json.loads(json.dumps(values, default=digest_by_name)), chosen)


def _flat(table_name: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a table's values by names such as "agent.gamma"."""
    return {f"{table_name}.{key}": value for key, value in table.items()}


def _table(table_name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Picks one table's values out of flat settings. This undoes `_flat`."""
    prefix = f"{table_name}."
    return {
        name.removeprefix(prefix): value
        for name, value in settings.items()
        if name.startswith(prefix)
    }


def _set_by_user(table_name: str, table: Schema | None) -> list[str]:
    """Returns the flat names of the keys to which the user gave a value."""
    if table is None:
        return []
    values = _flat(table_name, table.model_dump(by_alias=True, exclude_unset=True))
    return [name for name, value in values.items() if value is not None]


def defaults_for(experiment: Experiment) -> dict[str, Any]:
    """Returns the defaults that this run has in place of the usual ones, by their flat names.

    A setting that the user chose is never among them.
    """
    is_robot_on_card = _is_robot_on_card(experiment)
    has_easier_tasks = _has_easier_continuous_tasks(experiment)
    if not (is_robot_on_card or has_easier_tasks):
        return {}
    values, chosen = resolved_settings(experiment, LoopSettings())
    defaults: dict[str, Any] = {}
    if is_robot_on_card and not ROLLOUT.keys() & chosen:
        defaults |= ROLLOUT | NETWORK | _EVALUATION
    if has_easier_tasks and _WITH_EASIER_TASKS.keys() <= values.keys():
        defaults |= _WITH_EASIER_TASKS
    return {name: value for name, value in defaults.items() if name not in chosen}


def _is_robot_on_card(experiment: Experiment) -> bool:
    """Whether this is a compiled robot on a GPU, with a budget for many large rollouts."""
    learner = experiment.base_learner
    spec = experiment.family.final.spec
    is_robot = bool(spec.costly_steps and spec.action_bounds and not learner.resources.holds_gil)
    updates = (experiment.total_steps or 0) / (ROLLOUT["agent.envs"] * ROLLOUT["agent.horizon"])
    return learner.is_vectorized and is_robot and updates >= _FEWEST_UPDATES and is_accelerator()


def _has_easier_continuous_tasks(experiment: Experiment) -> bool:
    """Whether the final task has continuous actions, and easier variants."""
    family = experiment.family
    has_easier = (family.family.is_ordered & (family.family.top > 0)).any()
    return bool(has_easier and family.final.spec.action_bounds)


def with_settings(
    experiment: Experiment, loop: LoopSettings, changes: Mapping[str, Any]
) -> tuple[Experiment, LoopSettings]:
    """Returns the experiment and the loop's settings, with other values for some flat names."""
    agent = _table("agent", changes)
    if agent and experiment.learner:
        assert isinstance(experiment.base_learner, HasSettings)  # No other has any to change.
        experiment = experiment.replace(learner=experiment.base_learner.with_settings(agent))
    elif agent:
        experiment = experiment.updated(agent=agent)
    if metrics := _table("metrics", changes):
        experiment = experiment.updated(metrics=metrics)
    return experiment, dataclasses.replace(loop, **_table("loop", changes))


def starting_from(
    experiment: Experiment, path: str | os.PathLike[str]
) -> tuple[Experiment, Archive]:
    """Returns the experiment with the policy's layers, and the policy. `path` may be a folder."""
    with located("init"):
        policy = read_policy(os.path.join(path, POLICY) if os.path.isdir(path) else path)
        learner = experiment.base_learner
        if not isinstance(learner, HasNetwork):
            raise InputError(
                'only the built-in PPO can start from a policy; set agent.kind = "ppo"'
            )
        needed = _flat("agent", learner.starting_from(policy))
        settings, chosen = resolved_settings(experiment, LoopSettings())
        changes = {name: value for name, value in needed.items() if settings[name] != value}
        for name in changes.keys() & chosen:
            raise InputError(
                f"the policy has {name} = {changes[name]}, and not {settings[name]} as the "
                "experiment says; remove that setting, or start from another policy"
            )
        return with_settings(experiment, LoopSettings(), changes)[0], policy
