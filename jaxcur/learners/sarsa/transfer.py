"""Which layers an agent takes into its next task. A layer is named after the task that added it."""

from collections.abc import Callable, Mapping

Layers = tuple[str, ...]
Variables = Mapping[str, frozenset[str]]  # Each task's variables, by the task's name.


def subset(layers: Layers, task: str, variables: Variables) -> Layers:
    """The paper's equation: q_j = θ_i·φ_i + θ_j·φ_j if V_i ⊆ V_j, and θ_j·φ_j otherwise."""
    return layers if all(variables[layer] <= variables[task] for layer in layers) else ()


def layerwise(layers: Layers, task: str, variables: Variables) -> Layers:
    """Keeps each layer whose own variables are all defined in the task."""
    return tuple(layer for layer in layers if variables[layer] <= variables[task])


TRANSFERS: dict[str, Callable[[Layers, str, Variables], Layers]] = {
    "subset": subset,
    "layerwise": layerwise,
}
