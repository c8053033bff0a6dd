"""The settings that keys and digests leave out, by the stored name of their class.

Never change a value here. A default that moves away from it then shows in the key, as it must. Give
a new setting the value at which jaxcur behaves as before, and list it in `_ADDED` too.
"""

from collections.abc import Mapping
from typing import Any

import pydantic

from jaxcur.storage.names import stored_name

DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "SarsaSettings": {
        "kind": "sarsa",
        "alpha": 0.1,
        "gamma": 0.999,
        "lambda_": 0.9,
        "epsilon": 0.1,
        "tilings": None,
        "max_tiles": 32768,
    },
    "PpoSettings": {
        "kind": "ppo",
        "learning_rate": 1e-3,
        "anneal": False,
        "envs": 16,
        "horizon": 64,
        "epochs": 4,
        "minibatches": 4,
        "gamma": 0.99,
        "lambda_": 0.95,
        "clip": 0.2,
        "entropy": 0.01,
        "value_weight": 0.5,
        "max_grad_norm": 0.5,
        "hidden": (64, 64),
        "activation": "tanh",
        "shared": None,
        "reward_scale": None,
        "normalize": True,
        "colours": False,
        "carry": "weights",
        "deterministic": False,
        "memory": 0,
        "network": None,
        "flatten": True,
        "initial_std": 1.0,
        "normalize_observations": None,
        "normalize_rewards": None,
        "memory_bias": None,
        "sees_task": None,
        "history": 0,
        "bound_weight": 0.0,
    },
    "Sb3Settings": {
        "kind": "sb3",
        "algorithm": "PPO",
        "policy": "MlpPolicy",
        "envs": 1,
        "normalize": False,
        "colours": False,
        "carry": "weights",
        "deterministic": None,
        "noise_type": None,
        "noise_std": None,
    },
    "MetricSettings": {
        "jumpstart_episodes": 10,
        "evaluate_every": 10,
        "evaluate_steps": None,
        "evaluation_episodes": 1,
        "threshold": None,
        "regret_target": None,
        "regret_floor": None,
        "success": None,
    },
    "Task": {"easier": None, "make": None, "place": None, "vary": None},
}
# The settings that were added after their class was first used in a key.
_ADDED = {
    "PpoSettings": (
        "deterministic",
        "memory",
        "network",
        "flatten",
        "initial_std",
        "normalize_observations",
        "normalize_rewards",
        "memory_bias",
        "sees_task",
        "history",
        "bound_weight",
    ),
    "Sb3Settings": ("deterministic", "noise_type", "noise_std"),
    "MetricSettings": ("success",),
    "Task": ("easier", "make", "place", "vary"),
}
# What a training folder from before these settings goes on with. Its digests know nothing of them.
LATER_PPO_SETTINGS = {
    "agent.normalize_observations": False,
    "agent.normalize_rewards": False,
    "agent.sees_task": False,
}


def without_defaults(settings: pydantic.BaseModel) -> dict[str, Any]:
    """Returns the settings that differ from the first release's defaults."""
    if (defaults := DEFAULTS.get(stored_name(type(settings)))) is None:
        return settings.model_dump(exclude_defaults=True)
    return {k: v for k, v in settings.model_dump().items() if k not in defaults or v != defaults[k]}


def without_additions(kind: type, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the later fields of our class `kind`, or of its bases, while they are not used."""
    unused = {
        name: DEFAULTS[owner][name] for owner in _our_bases(kind) for name in _ADDED.get(owner, ())
    }
    return {k: v for k, v in fields.items() if k not in unused or v != unused[k]}


def ppo_settings_in_key(
    settings: pydantic.BaseModel, resolved: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns PPO's settings for a key. A later setting counts only where it turns out to be on."""
    later = ("normalize_observations", "normalize_rewards", "memory_bias")
    unless_off = {name: resolved[name] or None for name in later}
    unless_off["sees_task"] = None  # Only `train` shows an agent its task.
    return without_additions(type(settings), dict(settings) | unless_off)


def released_state(kind: type, state: Any) -> object:
    """Returns an object's pickled state as the first keys saw it.

    The key of a user's subclass of a learner holds the learner's attributes by name and in order.
    """
    bases = _our_bases(kind)
    if "Sarsa" in bases and type(state) is tuple and type(state[0]) is dict:
        renamed = {"_wants_vmap": "_lockstep"}
        attributes = {renamed.get(name, name): value for name, value in state[0].items()}
        return attributes, *state[1:]
    if "PPO" in bases and type(state) is dict:
        attributes = {}
        for name, value in state.items():
            if name == "rollout_steps":
                attributes["resumes"] = not state["settings"].anneal
            if name != "_action_scale" or value is not None:
                attributes[name] = value
        return attributes
    return state


def _our_bases(kind: type) -> list[str]:
    """Returns the stored names of jaxcur's classes among `kind` and its bases."""
    return [stored_name(base) for base in kind.__mro__ if base.__module__.startswith("jaxcur.")]
