"""What `load_policy` returns, and the one for a network in a file of arrays."""

import abc
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxcur.envs.observations import flat_observation, original_action
from jaxcur.errors import InputError
from jaxcur.learners.features import Features, OneHot, Scaled, feature_count
from jaxcur.learners.own_network import shaped
from jaxcur.storage.policy import ONE_HOT_FEATURES, SCALED_FEATURES
from jaxcur.xla.arrays import Tree

_ACTIVATIONS: Mapping[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
}


class Actor(abc.ABC):
    """Call it with one observation of the original environment, for one of its actions."""

    def __init__(self, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self._header, self._arrays = header, arrays

    def __call__(self, observation: Any) -> Any:
        return original_action(self._act(flat_observation(observation, self._header)), self._header)

    @abc.abstractmethod
    def _act(self, observation: np.ndarray) -> Any:
        """From the domain's variables to its action."""

    def reset(self) -> None:  # noqa: B027
        """Starts a new episode."""


def features_in(arrays: Mapping[str, np.ndarray]) -> Features:
    if ONE_HOT_FEATURES[0] in arrays:
        return OneHot._make(arrays[name] for name in ONE_HOT_FEATURES)
    return Scaled._make(arrays[name] for name in SCALED_FEATURES)


class NetworkActor(Actor):
    def __init__(
        self,
        header: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        rng: np.random.Generator,
        network: Any,
    ) -> None:
        super().__init__(header, arrays)
        self._rng, self._features = rng, features_in(arrays)
        count = sum(name.startswith("weights/") for name in arrays)
        self._leaves = [arrays[f"weights/{index}"] for index in range(count)]
        self._forward = self._layers if header["activation"] else self._own_network(network)
        self.reset()

    def reset(self) -> None:
        self._memory = np.zeros(self._header.get("memory", 0), np.float32)

    def _layers(self, x: np.ndarray) -> np.ndarray:
        leaves = self._leaves
        for weights, biases in zip(leaves[:-2:2], leaves[1:-2:2], strict=True):
            x = _ACTIVATIONS[self._header["activation"]](x @ weights + biases)
        if self._memory.size:
            weights, biases, recurrent = (self._arrays[f"gru_weights/{i}"] for i in range(3))
            self._memory = gru_step(x @ weights + biases, self._memory, recurrent, np)
            x = np.concatenate([x, self._memory])
        return x @ leaves[-2] + leaves[-1]

    def _own_network(self, network: Any) -> Callable[[np.ndarray], np.ndarray]:
        if network is None:
            raise InputError("this agent has a network of your own: pass it as network=")
        shapes = self._header.get("shapes")
        blank = shaped(np.zeros((1, feature_count(self._features)), np.float32), shapes, np)
        layout = jax.eval_shape(network.init, jax.random.key(0), blank)
        if [x.shape for x in jax.tree.leaves(layout)] != [x.shape for x in self._leaves]:
            raise InputError("network: its weights have other shapes than the saved agent's")
        weights = jax.tree.unflatten(jax.tree.structure(layout), self._leaves)
        apply = jax.jit(network.apply)
        return lambda x: np.asarray(apply(weights, shaped(x[None], shapes, np))[0][0])

    def _act(self, observation: np.ndarray) -> Any:
        header, arrays, inputs = self._header, self._arrays, self._features.dense(observation, np)
        if clip := header.get("clip_obs"):
            inputs = np.clip((inputs - arrays["obs_mean"]) / arrays["obs_std"], -clip, clip)
        outputs = self._forward(inputs)
        draws = header["choice"] == "draw" and not header.get("deterministic")
        if "low" not in arrays:
            return np.argmax(outputs + (self._rng.gumbel(size=outputs.shape) if draws else 0))
        low, high = arrays["low"], arrays["high"]
        if header["choice"] == "squash":
            return low + (np.tanh(outputs) + 1) / 2 * (high - low)
        action = self._rng.normal(outputs, np.exp(arrays["log_std"])) if draws else outputs
        return np.clip(action, low, high)


def gru_step(projected: Tree, memory: Tree, recurrent: Tree, xp: ModuleType) -> Tree:
    """Takes the inputs' projection, [..., 3 × units], and the weights, [units, 3 × units]."""
    units, own = len(recurrent), memory @ recurrent
    sums = projected[..., : 2 * units] + own[..., : 2 * units]
    gates = (1 + xp.tanh(sums / 2)) / 2  # A sigmoid, which NumPy lacks.
    candidate = xp.tanh(projected[..., 2 * units :] + gates[..., :units] * own[..., 2 * units :])
    return candidate + gates[..., units:] * (memory - candidate)
