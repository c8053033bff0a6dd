"""XLA's options come and go with JAX's versions, and an unknown one is an error."""

import functools
from collections.abc import Mapping

import jax


def known_options(options: Mapping[str, object]) -> dict[str, object]:
    """Returns those of the compiler's options that this JAX has."""
    pairs = tuple(options.items())
    return dict(pairs if _compiles_with(pairs) else (p for p in pairs if _compiles_with((p,))))


@functools.cache
def _compiles_with(options: tuple[tuple[str, object], ...]) -> bool:
    try:
        jax.jit(lambda: None, compiler_options=dict(options)).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
