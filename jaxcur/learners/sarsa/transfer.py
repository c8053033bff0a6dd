"""The paper's transfer equation, from its section VII-C.

An agent leaves task i, whose observation has the variables V_i, and enters task j. Its action
values become

    q_j(s, a) = θ_i·φ_i(s, a) + θ_j·φ_j(s, a)   if V_i ⊆ V_j,
    q_j(s, a) = θ_j·φ_j(s, a)                   otherwise.

The new weights θ_j start at zero, and all weights go on learning. Here each term θ·φ is a layer,
which is named after the task that added it.

    The choice between the two cases   `subset`
    θ_j = 0                            `transferred`
    The sum over the layers            `action_values`

Compiled loops compute the same sum in `Traces.values`, and a saved policy does in `TileActor`.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

Layers = tuple[str, ...]  # The names of an agent's layers, oldest first.
Weights = tuple[np.ndarray, ...]  # θ for each layer, float32 [slots, trials, A].
Variables = Mapping[str, frozenset[str]]  # V for each task, by the task's name.
TransferRule = Callable[[Layers, str, Variables], Layers]  # As `subset`.


class SarsaAgents(NamedTuple):
    """The agents of one curriculum, one for each trial.

    Attributes:
      layers: The names of the tasks that added the layers, oldest first.
      weights: For each layer, float32 [slots, trials, actions].
      diverged: bool [trials], whether learning has diverged.
    """

    layers: Layers
    weights: Weights
    diverged: np.ndarray

    @classmethod
    def without_layers(cls, trials: int) -> "SarsaAgents":
        """Returns the agents before their first task."""
        return cls((), (), np.zeros(trials, bool))


def subset(layers: Layers, task: str, variables: Variables) -> Layers:
    """The paper's rule: all layers enter the task if V_i ⊆ V_j, and otherwise none does.

    θ_i includes the layers that task i inherited, so every layer's variables are tested.
    """
    if all(variables[layer] <= variables[task] for layer in layers):
        return layers
    return ()


def layerwise(layers: Layers, task: str, variables: Variables) -> Layers:
    """A rule that is not in the paper: each layer enters the task if its own V_i ⊆ V_j."""
    return tuple(layer for layer in layers if variables[layer] <= variables[task])


TRANSFERS: dict[str, TransferRule] = {"subset": subset, "layerwise": layerwise}


def transferred(
    agents: SarsaAgents, carried: Collection[str], new_slots: Mapping[str, int], action_count: int
) -> SarsaAgents:
    """Returns the agents as they enter a task: with θ_i for the carried layers, and θ_j = 0.

    Args:
      agents: The agents as they left the last task. They are not changed.
      carried: The layers that a rule such as `subset` keeps.
      new_slots: The name and the size of each new layer. A mixture of tasks may add several.
      action_count: The number of actions.
    """
    old = zip(agents.layers, agents.weights, strict=True)
    weights = {name: theta for name, theta in old if name in carried}
    for name, slots in new_slots.items():
        weights[name] = np.zeros((slots, len(agents.diverged), action_count), np.float32)
    # An agent that keeps no layer starts afresh, even if it has diverged.
    diverged = agents.diverged & bool(carried)
    return SarsaAgents(tuple(weights), tuple(weights.values()), diverged)


def action_values(weights: Weights, active_slots: Iterable[np.ndarray]) -> np.ndarray:
    """Returns q = Σ θ·φ, as [states, trials, A].

    Args:
      weights: θ for each layer.
      active_slots: For each layer, the [states, tilings] slots at which φ is 1.
    """
    terms = [theta[slots].sum(axis=1) for theta, slots in zip(weights, active_slots, strict=True)]
    return np.sum(terms, axis=0)


def layers_after(curriculum: Sequence[str], carried: Callable[[Layers, str], Layers]) -> Layers:
    """Returns the layers of an agent that has been through these tasks."""
    layers: Layers = ()
    for task in curriculum:
        layers = (*carried(layers, task), task)
    return layers
