"""A trained agent as a file, and that file as a function that acts as the agent does."""

import os
from typing import Any

import jax
import numpy as np

from jaxcur.envs.observations import interface_of
from jaxcur.envs.task import Task
from jaxcur.errors import import_extra
from jaxcur.learners.actors import Actor, NetworkActor
from jaxcur.learners.features import Features, OneHot
from jaxcur.storage.archive import Archive
from jaxcur.storage.policy import ONE_HOT_FEATURES, SCALED_FEATURES, read_policy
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
    return Archive(header | interface_of(task) | {"deterministic": deterministic}, arrays)


def feature_arrays(task: Task, features: Features) -> dict[str, np.ndarray]:
    names = ONE_HOT_FEATURES if isinstance(features, OneHot) else SCALED_FEATURES
    arrays = dict(zip(names, map(np.asarray, features), strict=True))
    if bounds := task.traits.action_bounds:
        arrays |= {"low": bounds[0], "high": bounds[1]}
    return arrays


def load_policy(
    path: str | os.PathLike[str],
    *,
    seed: int | None = 0,
    network: Any = None,
    deterministic: bool | None = None,
) -> Actor:
    """Returns a function from an observation, as the original environment gives it, to an action.

    Call its `reset()` at the start of each episode, which clears the memory of one that has any.

    Args:
      seed: For the policy's own generator, from which PPO draws its actions.
      network: The network of your own that the agent was trained with, if any.
      deterministic: Whether to take the most likely action. By default, as in evaluation.
    """
    header, arrays, members = read_policy(path)
    header |= {} if deterministic is None else {"deterministic": deterministic}
    if header["kind"] == "tiles":
        from jaxcur.learners.sarsa.policy import TileActor

        return TileActor(header, arrays)
    if header["kind"] == "sb3":
        import_extra("stable_baselines3", "sb3")
        from jaxcur.learners.sb3.actor import Sb3Actor

        return Sb3Actor(header, arrays, members, seed)
    return NetworkActor(header, arrays, np.random.default_rng(seed), network)
