"""Functions that act as the agent of a policy file does.

The built-in network needs only NumPy, so this module must not import JAX.
"""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxcur.envs.observations import (
    Bounds,
    Interface,
    flat_observations,
    original_actions,
    split_batch,
)
from jaxcur.errors import InputError
from jaxcur.learners.inputs import Features, OneHot, PastSteps, Scaled, feature_count, shaped
from jaxcur.storage.policy import ACTION_SCALE, ONE_HOT_FEATURES, SCALED_FEATURES

# These functions overwrite their argument. In a large batch, new arrays cost more than the
# arithmetic.
_ACTIVATIONS: Mapping[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": lambda x: np.tanh(x, out=x),
    "relu": lambda x: np.maximum(x, 0, out=x),
}


class Setting(NamedTuple):
    """The environment that an actor acts in, which need not be the one that it was saved for."""

    interface: Interface
    order: np.ndarray | slice  # Puts the environment's variables in the policy's order.
    bounds: Bounds | None


class Actor(abc.ABC):
    """A saved agent. Call it with an observation of the original environment, or with a batch."""

    outputs: int | None = None  # The number of its network's outputs, where that is known.
    bounds: Bounds | None = None  # The bounds of its actions, if they are continuous.

    def __init__(self, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self.header = header
        self._arrays = arrays

    def __call__(self, observation: Any, action_masks: Any = None) -> Any:
        """Chooses an action.

        Args:
          observation: An observation as the original environment gives it, or a batch of them
            along a first axis.
          action_masks: Which actions are allowed, if the agent was trained with masks.

        Returns:
          The environment's action, or a batch of actions.
        """
        rows = split_batch(observation, self.header)
        batch = [observation] if rows is None else rows
        if not len(batch):
            raise InputError("the batch has no observations")
        setting = Setting(self.header, slice(None), self.bounds)
        actions = self.actions_in(setting, batch, action_masks)
        return actions[0] if rows is None else np.array(actions)

    def actions_in(
        self, setting: Setting, observations: Sequence[Any], masks: Any
    ) -> Sequence[Any]:
        """Returns an action of the setting's environment for each of its observations."""
        actions = self._decide(setting, observations, masks)
        if setting.bounds:
            actions = np.clip(actions, *setting.bounds)
        self._note_taken(actions)
        return original_actions(actions, [setting.interface] * len(actions))

    def _decide(self, setting: Setting, observations: Sequence[Any], masks: Any) -> np.ndarray:
        variables = flat_observations(observations, [setting.interface] * len(observations))
        return self.act(variables[:, setting.order], masks)

    @abc.abstractmethod
    def act(self, variables: np.ndarray, masks: Any = None) -> np.ndarray:
        """Returns the domain's actions, not yet clipped, for [batch, variables] observations."""

    def _note_taken(self, actions: np.ndarray) -> None:  # noqa: B027
        """Takes the clipped actions of the last `act`, for an actor that remembers them."""

    def reset(self, where: Any = None) -> None:  # noqa: B027
        """Starts a new episode in all rows of a batch, or in those at which `where` is true."""


def features_in(arrays: Mapping[str, np.ndarray]) -> Features:
    """Returns the features that a policy file's arrays describe."""
    if ONE_HOT_FEATURES[0] in arrays:
        return OneHot._make(arrays[name] for name in ONE_HOT_FEATURES)
    return Scaled._make(arrays[name] for name in SCALED_FEATURES)


def bounds_in(arrays: Mapping[str, np.ndarray]) -> Bounds | None:
    """Returns the bounds of a saved network's actions, or None if the actions are discrete."""
    return (arrays["low"], arrays["high"]) if "low" in arrays else None


def spanning(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the centre and the unit with which -1 and 1 become `low` and `high`."""
    return (low + high) / 2, (high - low) / 2


def action_scale_in(
    header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the centre and the unit: an output x is the continuous action `centre + unit * x`."""
    if ACTION_SCALE[0] in arrays:
        return arrays[ACTION_SCALE[0]], arrays[ACTION_SCALE[1]]
    if header["choice"] == "squash":
        return spanning(arrays["low"], arrays["high"])
    return np.zeros_like(arrays["low"]), np.ones_like(arrays["low"])


def numbered(arrays: Mapping[str, np.ndarray], name: str) -> list[np.ndarray]:
    """Returns a file's arrays "name/0", "name/1" and so on, in order."""
    count = sum(key.startswith(f"{name}/") for key in arrays)
    return [arrays[f"{name}/{index}"] for index in range(count)]


def history_in(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> PastSteps:
    """Returns how a saved network keeps its last steps. Most networks keep none."""
    if not header.get("history"):
        return PastSteps()
    return PastSteps.of(
        header["history"],
        feature_count(features_in(arrays)),
        len(numbered(arrays, "weights")[-1]),
        header.get("choices", ()),
        continuous="low" in arrays,
    )


class NetworkActor(Actor):
    """Acts with saved dense layers in NumPy, or with the user's own `network` in JAX."""

    def __init__(
        self,
        header: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        rng: np.random.Generator,
        network: Any,
    ) -> None:
        super().__init__(header, arrays)
        self._rng = rng
        self._features = features_in(arrays)
        self._leaves = numbered(arrays, "weights")
        self._cell = numbered(arrays, "gru_weights")
        self._forward = self._layers if header["activation"] else self._own_network(network)
        self._history = history_in(header, arrays)
        self._memory: Any = None  # [batch, ...] the GRU's state, or the history
        self.bounds = bounds_in(arrays)
        self.outputs = len(self._leaves[-1]) if header["activation"] else None

    def reset(self, where: Any = None) -> None:
        if where is None or self._memory is None:
            self._memory = None
        else:
            self._memory[np.asarray(where, bool)] = 0

    def _memory_for(self, batch: int, size: int) -> np.ndarray:
        """Returns the [batch, size] memory, which is zeros after a reset."""
        if self._memory is None:
            return np.zeros((batch, size), np.float32)
        if len(self._memory) != batch:
            raise InputError(
                f"this policy remembers {len(self._memory)} episodes, and was given {batch} "
                "observations; a policy with memory or a history needs a reset() before another "
                "batch size"
            )
        return self._memory

    def _note_taken(self, actions: np.ndarray) -> None:
        self._memory = self._history.with_actions(self._memory, actions, np)

    def _standardized(self, features: np.ndarray) -> np.ndarray:
        if not (clip := self.header.get("clip_obs")):
            return features
        standardized = (features - self._arrays["obs_mean"]) / self._arrays["obs_std"]
        return np.minimum(np.maximum(standardized, -clip), clip)  # np.clip is slow to call.

    def _inputs(self, variables: np.ndarray) -> np.ndarray:
        """Returns the network's inputs, and adds the observations to any history."""
        features = self._features.dense(variables, np)
        inputs = self._standardized(features)
        history = self._history
        if not history.steps:
            return inputs
        past = self._memory_for(len(features), history.size)
        self._memory = history.with_step(past, features, np)
        scale = action_scale_in(self.header, self._arrays) if self.bounds else None
        return np.hstack([inputs, history.inputs(past, self._standardized, scale, np)])

    def _layers(self, x: np.ndarray) -> np.ndarray:
        """Passes [batch, inputs] through the built-in network, and advances any GRU."""
        leaves = self._leaves
        layers = zip(leaves[:-2:2], leaves[1:-2:2], strict=True)
        x = hidden_layers(layers, self.header["activation"], x)
        if self._cell:
            weights, biases, recurrent = self._cell
            memory = self._memory_for(len(x), len(recurrent))
            self._memory = gru_step(x @ weights + biases, memory, recurrent, np)
            x = np.hstack([x, self._memory])
        return x @ leaves[-2] + leaves[-1]

    def _own_network(self, network: Any) -> Callable[[np.ndarray], np.ndarray]:
        """Returns the policy's half of a user's network, with the saved weights in it."""
        if network is None:
            raise InputError("this agent has a network of your own: pass it as network=")
        import jax

        shapes = self.header.get("shapes")
        blank = shaped(np.zeros((1, feature_count(self._features)), np.float32), shapes, np)
        layout = jax.eval_shape(network.init, jax.random.key(0), blank)
        if [x.shape for x in jax.tree.leaves(layout)] != [x.shape for x in self._leaves]:
            raise InputError("network: its weights have other shapes than the saved agent's")
        weights = jax.tree.unflatten(jax.tree.structure(layout), self._leaves)
        apply = jax.jit(network.apply)
        return lambda x: np.asarray(apply(weights, shaped(x, shapes, np))[0])

    def act(self, variables: np.ndarray, masks: Any = None) -> np.ndarray:
        header = self.header
        arrays = self._arrays
        outputs = self._forward(self._inputs(variables))
        draws = header["choice"] == "draw" and not header.get("deterministic")
        if "low" not in arrays:
            if draws:
                outputs = outputs + self._rng.gumbel(size=outputs.shape)
            if masks is not None or header.get("masked"):
                outputs = np.where(self._allowed(variables, masks, outputs.shape), outputs, -np.inf)
            if not (choices := header.get("choices")):
                return outputs.argmax(axis=1)
            parts = np.split(outputs, np.cumsum(choices)[:-1], axis=1)
            return np.column_stack([part.argmax(axis=1) for part in parts])
        if header["choice"] == "squash":
            outputs = np.tanh(outputs)
        elif draws:
            outputs = self._rng.normal(outputs, np.exp(arrays["log_std"]))
        centre, unit = action_scale_in(header, arrays)
        return centre + unit * outputs

    def _allowed(self, variables: np.ndarray, masks: Any, shape: tuple[int, ...]) -> Any:
        """Returns which actions are allowed, from `masks` or else from the observations."""
        if masks is None:
            if not (columns := self.header.get("mask_columns")):
                raise InputError("this agent was trained with masks: pass them as action_masks=")
            masks = variables[:, slice(*columns)]
        try:
            return np.reshape(masks, shape).astype(bool)
        except ValueError:
            raise InputError(
                f"action_masks: should be {shape[1]} flags for each observation, one for each "
                "action"
            ) from None


def hidden_layers(
    layers: Iterable[tuple[np.ndarray, np.ndarray]], activation: str, x: np.ndarray
) -> np.ndarray:
    """Passes [batch, inputs] through dense layers, each of which is its weights and biases."""
    for weights, biases in layers:
        sums = x @ weights
        sums += biases
        x = _ACTIVATIONS[activation](sums)
    return x


def gru_step(projected: Any, memory: Any, recurrent: Any, xp: ModuleType) -> Any:
    """Returns a gated recurrent unit's next memory (Cho et al., 2014).

    Args:
      projected: [..., 3 × units] the inputs times their weights, plus the biases. The three parts
        are for the reset gate, the update gate and the candidate.
      memory: [..., units] the memory so far.
      recurrent: [units, 3 × units] the weights from the memory.
      xp: NumPy or `jax.numpy`.
    """
    units = len(recurrent)
    recalled = memory @ recurrent
    sums = projected[..., : 2 * units] + recalled[..., : 2 * units]
    gates = (1 + xp.tanh(sums / 2)) / 2  # A sigmoid, which NumPy lacks.
    candidate = xp.tanh(
        projected[..., 2 * units :] + gates[..., :units] * recalled[..., 2 * units :]
    )
    return candidate + gates[..., units:] * (memory - candidate)
