"""Opens a policy file with the actor for its kind, and imports only what that kind needs."""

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
    """Opens a saved policy as a function from an observation to an action.

    Args:
      path: A policy file, such as the policy.npz that `jaxcur train` writes.
      seed: The seed of the policy's own generator, from which PPO draws its actions. With None,
        the draws differ every time.
      network: The network of your own that the agent was trained with, if any.
      deterministic: Whether to take the most likely action. By default, the policy acts as it did
        in evaluation.

    Returns:
      A callable `policy(observation, action_masks=None)`. It takes an observation as the original
      environment gives it, or a batch of them along a first axis, and returns the environment's
      action or a batch of actions. Pass `action_masks` if the agent was trained with masks. Call
      `policy.reset()` at the start of each episode, to clear any memory or history.

    Raises:
      InputError: If the file cannot be read or is not a policy, or if the policy needs a `network`
        or a library that is missing.
    """
    header, arrays, members = read_policy(path)
    if deterministic is not None:
        header["deterministic"] = deterministic
    if header["kind"] == "tiles":
        from jaxcur.learners.sarsa.tiles import TileActor

        return TileActor(header, arrays)
    if header["kind"] == "sb3":
        import_extra("stable_baselines3", "sb3")
        from jaxcur.learners.sb3.actor import Sb3Actor

        return Sb3Actor(header, arrays, members, seed)
    return NetworkActor(header, arrays, np.random.default_rng(seed), network)
