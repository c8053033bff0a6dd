"""Turns what TOML can say into what Stable-Baselines3's constructors take."""

import copy
import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common import noise
from stable_baselines3.common.vec_env import VecNormalize

from jaxcur.arguments import check_names, converted, expected_types, named_parameters
from jaxcur.errors import InputError, import_extra, import_named, keyword, located, unknown
from jaxcur.learners.sb3.settings import Sb3Settings

_ALGORITHMS = ("PPO", "A2C", "DQN", "SAC", "TD3", "DDPG")
_OURS = ("policy", "env", "seed", "_init_setup_model")  # Arguments that jaxcur gives.
_NOISES = {"normal": "NormalActionNoise", "ornstein-uhlenbeck": "OrnsteinUhlenbeckActionNoise"}
# Where a class is looked for, if its name has no module.
_HOMES = {
    "activation_fn": "torch.nn",
    "optimizer_class": "torch.optim",
    "features_extractor_class": "stable_baselines3.common.torch_layers",
    "replay_buffer_class": "stable_baselines3.her.her_replay_buffer",
    "rollout_buffer_class": "stable_baselines3.common.buffers",
}


def algorithm_named(name: str) -> Any:
    """Imports an algorithm's class, by its name in Stable-Baselines3 or as "module:Name"."""
    if ":" not in name:
        name = f"stable_baselines3:{keyword('algorithm', name, _ALGORITHMS)}"
    return import_named("algorithm", name)


def constructor_arguments(algorithm: Any, settings: Sb3Settings, actions: int) -> dict[str, Any]:
    """Returns the arguments for an algorithm's constructor, in a task with so many `actions`.

    They share nothing with `settings`, since constructors write into their arguments.

    Raises:
      InputError: If a key is unknown, or its value cannot be used.
    """
    table = copy.deepcopy(settings.model_extra or {})
    if (settings.noise_type is None) != (settings.noise_std is None):
        raise InputError("noise_type and noise_std go together; give both")
    if settings.noise_type:
        if "action_noise" in table:
            raise InputError("give noise_type or action_noise, not both")
        table["action_noise"] = {"name": _NOISES[settings.noise_type], "sigma": settings.noise_std}
    parameters = named_parameters(algorithm)
    known = [name for name in parameters if name not in _OURS]
    for name, value in table.items():
        if name not in known:
            raise unknown("key", name, [*Sb3Settings.model_fields, *known])
        if isinstance(value, str) and value.startswith("lin_"):
            try:  # SB3 calls a schedule with the share of the stage that is left.
                table[name] = functools.partial(operator.mul, float(value.removeprefix("lin_")))
            except ValueError:
                raise InputError(f'{name}: should be like "lin_0.001", not {value!r}') from None
    arguments = {"device": "cpu", **_classes_by_name(converted(algorithm, table))}
    for name, value in table.items():
        if expected_types(parameters[name]) == {"int"} and not _is_whole(arguments[name]):
            raise InputError(f"{name}: should be a whole number, not {value!r:.60}")
    if isinstance(arguments.get("action_noise"), Mapping):
        with located("action_noise"):
            arguments["action_noise"] = _action_noise(dict(arguments["action_noise"]), actions)
    if isinstance(arguments.get("policy_kwargs"), Mapping):
        with located("policy_kwargs"):
            policy = getattr(algorithm, "policy_aliases", {}).get(settings.policy)
            arguments["policy_kwargs"] = _policy_arguments(policy, arguments["policy_kwargs"])
    _check_effects(arguments)
    return arguments


def _is_whole(value: object) -> bool:
    return value is None or isinstance(value, int | np.integer)


def _check_effects(arguments: Mapping[str, Any]) -> None:
    """Refuses arguments that the library accepts, but that would not do what they say."""
    frequency = arguments.get("train_freq", 1)
    if not (isinstance(frequency, int) or (isinstance(frequency, tuple) and "step" in frequency)):
        raise InputError("train_freq: should be a number of steps, so that a budget is exact")
    if arguments.get("tensorboard_log"):
        with located("tensorboard_log"):
            import_extra("tensorboard", "tensorboard")
    if "sde_sample_freq" in arguments and not arguments.get("use_sde"):
        raise InputError("sde_sample_freq has no effect without use_sde = true")


def _classes_by_name(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces the name of a class by the class, in each argument that takes one."""

    def found(key: str, name: str) -> Any:
        if ":" in name:
            return import_named(key, name)
        home = vars(import_named(key, _HOMES[key]))
        if key == "replay_buffer_class":
            home = home | vars(import_named(key, _HOMES["rollout_buffer_class"]))
        return home[keyword(key, name, [n for n, value in home.items() if isinstance(value, type)])]

    named = {k: v for k, v in arguments.items() if k in _HOMES and isinstance(v, str)}
    return {**arguments, **{key: found(key, name) for key, name in named.items()}}


def _policy_arguments(policy: Any, table: Mapping[str, Any]) -> dict[str, Any]:
    if policy:
        check_names(policy, table)
        table = converted(policy, table)
    arguments = _classes_by_name(table)
    if "net_arch" in arguments:
        arguments["net_arch"] = _layer_sizes(arguments["net_arch"])
    return arguments


def _layer_sizes(sizes: Any) -> Any:
    """Returns `net_arch` with integers for its sizes, at any depth."""
    if isinstance(sizes, Mapping):
        return {key: _layer_sizes(part) for key, part in sizes.items()}
    if isinstance(sizes, list | tuple):
        return list(map(_layer_sizes, sizes))
    if isinstance(sizes, str) or (isinstance(sizes, float) and not sizes.is_integer()):
        raise InputError(f"net_arch: should hold whole numbers, not {sizes!r}")
    return int(sizes) if isinstance(sizes, float) else sizes


def _action_noise(table: dict[str, Any], actions: int) -> noise.ActionNoise:
    kind = getattr(noise, keyword("name", table.pop("name", _NOISES["normal"]), _NOISES.values()))
    check_names(kind, table)
    if "sigma" not in table:
        raise InputError("the key 'sigma' is missing")
    for key in ("mean", "sigma"):
        numbers = np.asarray(table.get(key, 0))
        if numbers.dtype.kind not in "fiu" or numbers.size not in (1, actions):
            raise InputError(f"{key}: should be a number, or {actions} of them")
        table[key] = np.broadcast_to(numbers, actions).astype(float)
    return kind(**converted(kind, table))


def normalizer_arguments(settings: Sb3Settings) -> dict[str, Any] | None:
    """Returns the arguments of `VecNormalize`, or None if nothing is to be normalized."""
    if not isinstance(settings.normalize, Mapping):
        return {} if settings.normalize else None
    with located("normalize"):
        check_names(VecNormalize, settings.normalize)
        return converted(VecNormalize, settings.normalize)
