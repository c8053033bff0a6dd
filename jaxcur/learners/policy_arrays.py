"""A trained network as the arrays of a policy file."""

from typing import Any

import jax
import numpy as np

from jaxcur.envs.observations import interface_of
from jaxcur.envs.task import Task
from jaxcur.learners.inputs import Features, OneHot
from jaxcur.storage.archive import Archive
from jaxcur.storage.policy import ONE_HOT_FEATURES, SCALED_FEATURES
from jaxcur.xla.arrays import Tree


def network_policy(
    task: Task,
    features: Features,
    weights: Tree,
    activation: str | None,
    *,
    log_std: np.ndarray | None = None,
    choice: str = "draw",
    deterministic: bool = False,
) -> Archive:
    """With an `activation`, `weights` are dense layers. Without, they are a user's network's.

    The `choice` of an action is to "draw" it, take the "best", or "squash" it into the bounds.
    """
    arrays = feature_arrays(task, features)
    arrays |= {f"weights/{i}": np.asarray(x) for i, x in enumerate(jax.tree.leaves(weights))}
    arrays |= {} if log_std is None else {"log_std": log_std}
    header = {"kind": "network", "activation": activation, "choice": choice}
    return Archive(header | task_header(task) | {"deterministic": deterministic}, arrays)


def task_header(task: Task) -> dict[str, Any]:
    """Returns what a policy file says of its task, by which it is matched with any other."""
    names = [variable.name for variable in task.domain.variables]
    return interface_of(task) | {"variables": names}


def feature_arrays(task: Task, features: Features) -> dict[str, np.ndarray]:
    names = ONE_HOT_FEATURES if isinstance(features, OneHot) else SCALED_FEATURES
    arrays = dict(zip(names, map(np.asarray, features), strict=True))
    if bounds := task.spec.action_bounds:
        arrays |= {"low": bounds[0], "high": bounds[1]}
    return arrays
