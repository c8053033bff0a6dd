"""A trained agent in a file of arrays, and a function that acts as it does."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcur.domains.observations import flat_observation, interface_of, original_action
from jaxcur.domains.task import Task
from jaxcur.errors import InputError
from jaxcur.files import replacing, writing
from jaxcur.learners.features import Features, OneHot, Scaled, feature_count
from jaxcur.learners.sarsa.policy import tile_actor
from jaxcur.xla.arrays import Tree

_FORMAT = 1
Policy = Callable[[Any], Any]
_ACTIVATIONS: Mapping[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
}


class SavedPolicy(NamedTuple):
    header: dict[str, Any]  # JSON
    arrays: dict[str, np.ndarray]

    def save(self, path: str | os.PathLike[str]) -> None:
        arrays: dict[str, Any] = {"header": json.dumps(self.header | {"format": _FORMAT})}
        arrays |= self.arrays
        with writing(path), replacing(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays)


def network_policy(
    task: Task,
    features: Features,
    weights: Tree,
    activation: str | None,
    *,
    log_std: np.ndarray | None = None,
    choice: str = "draw",
) -> SavedPolicy:
    """With an `activation`, `weights` are dense layers. Without, they are a user's network's.

    The `choice` of an action is to "draw" it, take the "best", or "squash" it into the bounds.
    """
    arrays = {f"features/{name}": np.asarray(x) for name, x in features._asdict().items()}
    arrays |= {f"weights/{i}": np.asarray(x) for i, x in enumerate(jax.tree.leaves(weights))}
    if bounds := task.traits.action_bounds:
        arrays |= {"low": bounds[0], "high": bounds[1]}
    arrays |= {} if log_std is None else {"log_std": log_std}
    header = {"kind": "network", "activation": activation, "choice": choice}
    return SavedPolicy(header | interface_of(task), arrays)


def load_policy(
    path: str | os.PathLike[str], *, seed: int | None = 0, network: Any = None
) -> Policy:
    """Returns a function from an observation, as the original environment gives it, to an action.

    Args:
      seed: For the policy's own generator, from which PPO draws its actions.
      network: The network of your own that the agent was trained with, if any.
    """
    try:
        with open(path, "rb") as file, np.load(file) as archive:
            if member := archive.zip.testzip():
                raise ValueError(f"{member} fails its checksum")
            arrays = dict(archive)
        header = json.loads(str(arrays.pop("header")))
        version, kind = header["format"], header["kind"]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'not a jaxcur policy'}") from None
    except Exception:  # zipfile, zlib and NumPy have a dozen errors for a damaged file.
        raise InputError(f"{path}: not a jaxcur policy, or a damaged one") from None
    if version != _FORMAT:
        raise InputError(f"{path}: its format {version} needs a newer jaxcur")
    rng = np.random.default_rng(seed)
    act = tile_actor(header, arrays) if kind == "tiles" else _actor(header, arrays, rng, network)

    return lambda observation: original_action(act(flat_observation(observation, header)), header)


def _actor(
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    rng: np.random.Generator,
    network: Any,
) -> Policy:
    kind = OneHot if "features/firsts" in arrays else Scaled
    features = kind._make(arrays[f"features/{name}"] for name in kind._fields)
    leaves = [array for name, array in arrays.items() if name.startswith("weights/")]

    def layers(x: np.ndarray) -> np.ndarray:
        for weights, biases in zip(leaves[:-2:2], leaves[1:-2:2], strict=True):
            x = _ACTIVATIONS[header["activation"]](x @ weights + biases)
        return x @ leaves[-2] + leaves[-1]

    def act(observation: np.ndarray) -> Any:
        outputs = forward(features.dense(observation, np))
        draws = header["choice"] == "draw"
        if "low" not in arrays:
            return np.argmax(outputs + (rng.gumbel(size=outputs.shape) if draws else 0))
        low, high = arrays["low"], arrays["high"]
        if header["choice"] == "squash":
            return low + (np.tanh(outputs) + 1) / 2 * (high - low)
        return np.clip(rng.normal(outputs, np.exp(arrays["log_std"])), low, high)

    built_in = header["activation"] is not None
    forward = layers if built_in else _own_network(network, leaves, feature_count(features))
    return act


def _own_network(network: Any, leaves: list[np.ndarray], inputs: int) -> Policy:
    if network is None:
        raise InputError("this agent has a network of your own: pass it as network=")
    layout = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, inputs), np.float32))
    if [leaf.shape for leaf in jax.tree.leaves(layout)] != [leaf.shape for leaf in leaves]:
        raise InputError("network: its weights have other shapes than the saved agent's")
    weights, apply = jax.tree.unflatten(jax.tree.structure(layout), leaves), jax.jit(network.apply)
    return lambda x: np.asarray(apply(weights, x[None])[0][0])
