"""PPO's weights as a policy file, and such a file as the weights to start from."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.actors import bounds_in, features_in, history_in, numbered
from jaxcur.learners.inputs import Features, OneHot, PastSteps, Scaled, feature_count
from jaxcur.learners.policy_fit import (
    check_bounds,
    check_kind,
    misfit,
    network_policy,
    variable_order,
)
from jaxcur.learners.ppo.algorithm import Algorithm, Weights
from jaxcur.learners.ppo.network import ActionScale, Layer, Perceptron
from jaxcur.learners.ppo.objective import CLIP, Moments
from jaxcur.storage.archive import Archive
from jaxcur.storage.policy import ACTION_SCALE, SCALED_FEATURES
from jaxcur.xla.arrays import Tree

_ASSUMED_SAMPLES = 100_000  # The weight of a file's input statistics, if the file does not say.


def _parts(network: Tree, *, is_users: bool) -> dict[str, Tree]:
    """Returns the parts of a network by the names of their arrays in a file."""
    if is_users:
        return {"weights": network}
    bodies = network["bodies"]
    cells = network.get("cells", [])
    heads = network["heads"]
    return {
        "weights": [bodies[0], heads[0]],
        "gru_weights": cells[:1],
        "critic": [bodies[1:], cells[1:], heads[1]],
    }


def policy_of(weights: Weights, algorithm: Algorithm, task: Task, features: Features) -> Archive:
    """Returns the policy file of an agent that acts in `task`, which has these `features`.

    The file also holds the critic and the running statistics, so that training can start from it.
    """
    settings = algorithm.settings
    is_users = not isinstance(algorithm.network, Perceptron)
    policy = network_policy(
        task,
        features,
        weights=[],
        activation=None if is_users else settings.activation,
        log_std=weights.log_std,
        deterministic=settings.deterministic,
    )
    for name, part in _parts(weights.network, is_users=is_users).items():
        policy.arrays.update({f"{name}/{i}": x for i, x in enumerate(jax.tree.leaves(part))})
    optional = {
        "memory": settings.memory,
        "history": settings.history,
        "choices": algorithm.choices,
        "masked": algorithm.masked,
    }
    policy.header.update({key: value for key, value in optional.items() if value})
    if inputs := weights.input_moments:
        mean, std = inputs.centre_and_deviation(algorithm.least_deviations, np)
        policy.arrays.update(obs_mean=mean, obs_std=std, obs_count=inputs.samples)
        policy.header["clip_obs"] = CLIP
    if returns := weights.return_moments:
        policy.arrays["return_moments"] = np.array(returns)
    if scale := weights.action_scale:
        policy.arrays.update(zip(ACTION_SCALE, map(np.asarray, scale), strict=True))
    return policy


def settings_for(policy: Archive) -> dict[str, Any]:
    """Returns the keys of `[agent]` that give PPO the network in a policy file.

    Raises:
      InputError: If the file's agent is of a kind that PPO cannot start from.
    """
    header, arrays, _ = policy
    if header["kind"] != "network" or header["choice"] != "draw":
        raise InputError(
            "PPO can start only from a network that draws its actions from a distribution, as "
            "PPO's does; give a policy that PPO has trained"
        )
    settings: dict[str, Any] = {"normalize_observations": "obs_mean" in arrays}
    if isinstance(features := features_in(arrays), OneHot):
        settings["colours"] = len(features.firsts) > 1
    if header["activation"]:
        settings["hidden"] = [len(biases) for biases in numbered(arrays, "weights")[1:-2:2]]
        settings |= {"activation": header["activation"], "memory": header.get("memory", 0)}
        settings["history"] = header.get("history", 0)
    if critic := numbered(arrays, "critic"):
        settings |= {"shared": len(critic) == 2, "normalize_rewards": "return_moments" in arrays}
    return settings


def weights_from(
    policy: Archive, new: Weights, algorithm: Algorithm, task: Task, features: Features
) -> Weights:
    """Returns weights that act in a task as a saved policy does.

    Args:
      policy: The policy file.
      new: Untrained weights. They supply whatever the file lacks, such as a critic.
      algorithm: The algorithm that is to train the weights.
      task: The task to act in.
      features: The task's features, which may differ from the policy's in order and in scale.

    Raises:
      InputError: If the policy does not fit the task or the network.
    """
    header, arrays, _ = policy
    is_users = not isinstance(algorithm.network, Perceptron)
    saved = features_in(arrays)
    if is_users == bool(header["activation"]):
        raise InputError(
            "either the saved policy or the agent has a network of your own, and the other has "
            "the built-in network; set `network` under [agent] as it was for the policy"
        )
    outputs = None if is_users else len(numbered(arrays, "weights")[-1])
    check_kind(header, bounds_in(arrays), outputs, task)
    check_bounds(bounds_in(arrays), task)
    order = _feature_order(header, saved, task, features)
    if (order != np.arange(len(order))).any():
        policy = _reordered(policy, order, task)
        arrays = policy.arrays
        saved = features_in(arrays)
    leaves, structure = jax.tree.flatten(new.network)
    leaf_indices = jax.tree.unflatten(structure, range(len(leaves)))
    for name, part in _parts(leaf_indices, is_users=is_users).items():
        stored = numbered(arrays, name)
        indices = jax.tree.leaves(part)
        if stored and [x.shape for x in stored] != [leaves[index].shape for index in indices]:
            raise InputError(
                "the policy is for other actions, or another network, than the agent's"
            )
        for index, array in zip(indices, stored, strict=False):
            leaves[index] = array
    weights = new._replace(
        network=jax.tree.unflatten(structure, leaves), log_std=arrays.get("log_std")
    )
    if "return_moments" in arrays:
        weights = weights._replace(return_moments=Moments._make(arrays["return_moments"]))
    scale = ActionScale._make(map(arrays.get, ACTION_SCALE)) if ACTION_SCALE[0] in arrays else None
    weights = weights._replace(action_scale=scale)
    return _with_inputs(weights, policy, algorithm, *_conversion(saved, features))


def _feature_order(
    header: Mapping[str, Any], saved: Features, task: Task, features: Features
) -> np.ndarray:
    """Returns, for each of the task's features, the index of the policy's that means the same."""
    count = feature_count(features)
    if type(saved) is not type(features) or feature_count(saved) != count:
        raise misfit(task, f"its network has {feature_count(saved)} inputs, and needs {count}")
    # Maps differ in their variables, but a network's inputs are always sorted by their names.
    if task.spec.is_map or not (isinstance(saved, Scaled) and isinstance(features, Scaled)):
        return np.arange(count)
    saved = saved._replace(column=variable_order(header, task)[saved.column])
    indices = {meaning: index for index, meaning in enumerate(_meanings(saved))}
    for column, _ in sorted(indices.keys() ^ set(_meanings(features))):
        raise misfit(task, f"they make different inputs of {task.domain.variables[column].name!r}")
    return np.array([indices[meaning] for meaning in _meanings(features)])


def _meanings(features: Scaled) -> list[tuple[int, float]]:
    """Returns each feature's variable, with the category that it flags or else -1."""
    categories = np.nan_to_num(features.least, nan=-1)
    return list(zip(features.column.tolist(), categories.tolist(), strict=True))


def _reordered(policy: Archive, order: np.ndarray, task: Task) -> Archive:
    """Returns the policy with its inputs in another order."""
    if not policy.header["activation"]:
        raise misfit(task, "a network of your own needs the observation's parts in the same order")
    history = history_in(policy.header, policy.arrays)
    rows = np.arange(len(order) + history.size)
    rows[: len(order)] = order
    for columns in history.feature_indices():
        rows[columns] = columns[order]
    orders = dict.fromkeys([*SCALED_FEATURES, "obs_mean", "obs_std"], order) | {"weights/0": rows}
    if len(numbered(policy.arrays, "critic")) > 2:  # The critic has a body of its own.
        orders["critic/0"] = rows
    arrays = {name: x[orders[name]] if name in orders else x for name, x in policy.arrays.items()}
    return policy._replace(arrays=arrays)


def _conversion(saved: Features, features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Returns the factors and the shifts that turn this task's features into the policy's."""
    size = feature_count(features)
    if not (isinstance(saved, Scaled) and isinstance(features, Scaled)):
        return np.ones(size, np.float32), np.zeros(size, np.float32)
    factors = np.divide(
        saved.scale, features.scale, np.ones(size, np.float32), where=features.scale != 0
    )
    return factors, (features.centre - saved.centre) * saved.scale


def _with_inputs(
    weights: Weights, policy: Archive, algorithm: Algorithm, factors: np.ndarray, shifts: np.ndarray
) -> Weights:
    """Makes a policy's network act on a task's features, given their `_conversion`."""
    arrays = policy.arrays
    if weights.input_moments:
        samples = np.float32(arrays.get("obs_count", _ASSUMED_SAMPLES))
        mean, std = (arrays[name].astype(np.float32) for name in ("obs_mean", "obs_std"))
        moments = Moments(samples, (mean - shifts) / factors, (std / factors) ** 2)
        weights = weights._replace(input_moments=moments)
        # The first layer still has to follow for the features that are not standardized.
        is_raw = np.equal(algorithm.least_deviations, 0)
        factors = np.where(is_raw, factors / std, np.float32(1))
        shifts = np.where(is_raw, (shifts - mean) / std, np.float32(0))
    if (factors == 1).all() and not shifts.any():
        return weights
    if not isinstance(algorithm.network, Perceptron):
        raise InputError("the policy is for observations with other bounds than the task's")
    bodies = [
        [_converted(first, algorithm.history, factors, shifts), *rest]
        for first, *rest in weights.network["bodies"]
    ]
    return weights._replace(network=weights.network | {"bodies": bodies})


def _converted(layer: Layer, history: PastSteps, factors: np.ndarray, shifts: np.ndarray) -> Layer:
    """Returns a first layer that takes features x as `layer` takes `factors * x + shifts`."""
    old, biases = layer
    new = np.array(old)
    present = old[: len(factors)]
    new[: len(factors)] = factors[:, None] * present
    for rows in history.feature_indices():
        new[rows] = factors[:, None] * old[rows]
        # A blank step must not be shifted, so the step's flag stands in for the bias.
        new[rows[-1] + 1] += shifts @ old[rows]
    return new, biases + shifts @ present
