"""Saves a policy: as arrays if it is a plain network, and else in Stable-Baselines3's zip."""

import io
import json
import zipfile
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor

from jaxcur.envs.task import Task
from jaxcur.learners.actors import spanning
from jaxcur.learners.inputs import Features
from jaxcur.learners.policy_fit import feature_arrays, network_policy, task_header
from jaxcur.learners.sb3.actor import described
from jaxcur.learners.sb3.model import Model
from jaxcur.storage.archive import Archive
from jaxcur.storage.policy import ACTION_SCALE


def saved_policy(model: Model, task: Task, features: Features | None) -> Archive:
    """Returns a model's policy file for a task. Without `features`, it sees raw observations."""
    if features and _is_plain(model):
        layers, log_std, choice = dense_layers(model)
        activation = model.sb3.policy.activation_fn.__name__.lower()
        deterministic = model.deterministic and choice == "draw"
        saved = network_policy(
            task,
            features,
            layers,
            activation,
            log_std=log_std,
            choice=choice,
            deterministic=deterministic,
        )
    else:
        saved = _in_own_format(model, task, features)
    if isinstance(space := model.sb3.action_space, spaces.Box) and task.spec.action_bounds:
        # The model's Box spans all of its tasks, and the policy is for this one.
        low, high = np.clip([space.low, space.high], *task.spec.action_bounds)
        saved.arrays.update(low=low, high=high)
        if saved.header.get("choice") == "squash":
            saved.arrays.update(zip(ACTION_SCALE, spanning(space.low, space.high), strict=True))
    if (normalizer := model.sb3.get_vec_normalize_env()) and normalizer.norm_obs:
        saved.header["clip_obs"] = float(normalizer.clip_obs)
        moments = normalizer.obs_rms
        for key, statistics in (moments if isinstance(moments, dict) else {"": moments}).items():
            saved.arrays[f"obs_mean{key}"] = statistics.mean
            saved.arrays[f"obs_std{key}"] = np.sqrt(statistics.var + normalizer.epsilon)
    return saved


def _is_plain(model: Model) -> bool:
    """Whether the policy is only dense layers, with which NumPy can act."""
    sb3, policy = model.sb3, model.sb3.policy
    is_built_in = all(type(x).__module__.startswith("stable_baselines3.") for x in (sb3, policy))
    return (
        is_built_in
        and policy.features_extractor_class is FlattenExtractor
        and policy.activation_fn in (torch.nn.Tanh, torch.nn.ReLU)
        and isinstance(sb3.action_space, spaces.Box | spaces.Discrete)
        and not sb3.use_sde
        and (model.on_policy or model.deterministic)
    )


def dense_layers(model: Model) -> tuple[list[list[np.ndarray]], np.ndarray | None, str]:
    """Returns the actor's layers, any `log_std`, and the `choice` of `network_policy`."""
    policy = model.sb3.policy
    if model.on_policy:
        parts = [policy.mlp_extractor.policy_net, policy.action_net]
        choice = "draw"
    elif hasattr(policy, "q_net"):
        parts = [policy.q_net]
        choice = "best"
    else:
        body = getattr(policy.actor, "latent_pi", torch.nn.Sequential())
        parts = [body, policy.actor.mu]
        choice = "squash"
    dense = [m for part in parts for m in part.modules() if isinstance(m, torch.nn.Linear)]
    layers = [[_array(layer.weight).T, _array(layer.bias)] for layer in dense]
    return layers, _array(policy.log_std) if hasattr(policy, "log_std") else None, choice


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _in_own_format(model: Model, task: Task, features: Features | None) -> Archive:
    """Returns the library's zip, with a description in JSON so that loading unpickles nothing."""
    sb3 = model.sb3
    buffer = io.BytesIO()
    sb3.save(buffer, exclude=["_update_current_progress_remaining"])
    with zipfile.ZipFile(buffer) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    shown = model.envs[0].original_observation_space
    recipe: dict[str, Any] = {
        "algorithm": type(sb3).__name__,
        "sde_sample_freq": sb3.sde_sample_freq,
    }
    try:
        arguments = sb3.policy_kwargs | (
            {"use_sde": sb3.use_sde} if model.on_policy and sb3.use_sde else {}
        )
        parts = [type(sb3.policy), sb3.observation_space, sb3.action_space, arguments]
        recipe["parts"] = json.loads(
            json.dumps([*parts, None if features else shown], default=described)
        )
    except TypeError as error:
        recipe["obstacle"] = str(error)
    header = {"kind": "sb3", "sb3": recipe, "deterministic": model.deterministic}
    return Archive(
        header | task_header(task), feature_arrays(task, features) if features else {}, members
    )
