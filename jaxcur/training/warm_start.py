"""Starts runs from a saved policy."""

import os

from jaxcur.errors import InputError, located
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.interface import (
    HasNetwork,
)
from jaxcur.storage.archive import Archive
from jaxcur.storage.policy import read_policy
from jaxcur.training.folder import POLICY
from jaxcur.training.resolved_settings import resolved_settings, with_settings
from jaxcur.training.settings import LoopSettings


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
        needed = learner.starting_from(policy)
        settings, chosen = resolved_settings(experiment, LoopSettings())
        changes = {f"agent.{key}": x for key, x in needed.items() if settings[f"agent.{key}"] != x}
        for name in changes.keys() & chosen:
            raise InputError(f"the policy has {name} = {changes[name]}, and not {settings[name]}")
        return with_settings(experiment, LoopSettings(), changes)[0], policy
