"""A gated recurrent unit. It is computed alike in JAX and in NumPy."""

from types import ModuleType

from jaxcur.xla.arrays import Tree


def gru_step(projected: Tree, memory: Tree, recurrent: Tree, xp: ModuleType) -> Tree:
    """Takes the inputs' projection, [..., 3 × units], and the weights, [units, 3 × units]."""
    units, own = len(recurrent), memory @ recurrent
    sums = projected[..., : 2 * units] + own[..., : 2 * units]
    gates = (1 + xp.tanh(sums / 2)) / 2  # A sigmoid, which NumPy lacks.
    candidate = xp.tanh(projected[..., 2 * units :] + gates[..., :units] * own[..., 2 * units :])
    return candidate + gates[..., units:] * (memory - candidate)
