"""Names for what compiled code takes and returns."""

from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray  # NumPy on the host, and traced under `jit`.
Index: TypeAlias = jax.Array | np.integer | int
Tree: TypeAlias = Any  # A pytree of arrays, which no static type can describe.
