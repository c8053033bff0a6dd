"""A policy file as a function that acts as its agent does. A built-in network needs only NumPy."""

import os
from typing import Any

import numpy as np

from jaxcur.errors import import_extra
from jaxcur.learners.actors import Actor, NetworkActor
from jaxcur.storage.policy import read_policy


def load_policy(
    path: str | os.PathLike[str],
    *,
    seed: int | None = 0,
    network: Any = None,
    deterministic: bool | None = None,
) -> Actor:
    """Returns a function from an observation, as the original environment gives it, to an action.

    It also takes a batch of observations, and `action_masks` if it was trained with any. Call its
    `reset()` at the start of each episode, which clears any memory or history.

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
